// Package manifests reads Kubernetes objects from files, as people save them.
package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Find returns the given files, and the YAML and JSON files in and below the given folders.
// In a folder it passes over hidden files and folders, and kustomize's own.
func Find(paths ...string) (files []string, err error) {
	for _, root := range paths {
		info, err := os.Stat(root)
		if err != nil {
			return nil, err
		}
		if !info.IsDir() {
			files = append(files, root)
			continue
		}
		err = fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return fmt.Errorf("%s: %w", root, err)
			}
			name := strings.ToLower(entry.Name())
			isHidden := path != "." && strings.HasPrefix(name, ".")
			if isHidden && entry.IsDir() {
				return fs.SkipDir
			}
			isOurs := !isHidden && !strings.HasPrefix(name, "kustomiz")
			if !entry.IsDir() && isOurs && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)) {
				files = append(files, filepath.Join(root, path))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// Read returns the objects in a file, with the items of a List in its place.
func Read(path string) (objects []*unstructured.Unstructured, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	err = EachDocument(file, func(document []byte) error {
		found, err := decode(document)
		objects = append(objects, found...)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s, %w", path, err)
	}
	return objects, nil
}

// EachDocument calls use with each document of YAML or JSON, as JSON, until one fails.
// A document that is a sequence is a patch for kustomize, and is passed over.
func EachDocument(file io.Reader, use func(document []byte) error) error {
	decoder := yaml.NewYAMLOrJSONDecoder(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), 4096)
	for number := 1; ; number++ {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nil
		}
		isEmpty := len(document) == 0 || string(document) == "null"
		if err == nil && !isEmpty && document[0] != '[' {
			err = use(document)
		}
		if err != nil {
			return fmt.Errorf("document %d: %w", number, err)
		}
	}
}

func decode(raw []byte) (objects []*unstructured.Unstructured, err error) {
	decoded, err := runtime.Decode(unstructured.UnstructuredJSONScheme, raw)
	if err != nil || decoded.GetObjectKind().GroupVersionKind().Version == "" { // the error would quote a Secret
		return nil, errors.New("it is no Kubernetes object: give it an apiVersion and a kind")
	}
	list, isList := decoded.(*unstructured.UnstructuredList)
	if !isList {
		return []*unstructured.Unstructured{decoded.(*unstructured.Unstructured)}, nil
	}
	for i := range list.Items {
		objects = append(objects, &list.Items[i])
	}
	return objects, nil
}
