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

// maxSize has room for the list of a large fleet.
const maxSize = 64 << 20

// The decoder's own error is not shown, since it would quote a Secret.
var errNoObject = errors.New("it is no Kubernetes object: give it an apiVersion and a kind")

// Find returns the given files, and the manifests in and below the given folders.
func Find(paths ...string) (files []string, err error) {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if !info.IsDir() {
			files = append(files, path)
			continue
		}
		found, err := inFolder(path)
		if err != nil {
			return nil, err
		}
		files = append(files, found...)
	}
	return files, nil
}

// inFolder returns the YAML and JSON files in and below a folder. It passes over what is hidden, and kustomize's own.
func inFolder(root string) (files []string, err error) {
	err = fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", root, err)
		case path == ".":
			return nil
		case entry.IsDir() && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !entry.IsDir() && isManifest(strings.ToLower(entry.Name())):
			files = append(files, filepath.Join(root, path))
		}
		return nil
	})
	return files, err
}

func isManifest(name string) bool {
	extension := filepath.Ext(name)
	isForKustomize := slices.Contains([]string{"kustomization", "kustomizeconfig"}, strings.TrimSuffix(name, extension))
	isHidden := strings.HasPrefix(name, ".")
	return !isForKustomize && !isHidden && slices.Contains([]string{".yaml", ".yml", ".json"}, extension)
}

// Read is Decode for a file.
func Read(path string) ([]*unstructured.Unstructured, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	objects, err := Decode(file)
	if err != nil {
		return nil, fmt.Errorf("%s, %w", path, err)
	}
	return objects, nil
}

// Decode returns the objects in a manifest, with the items of a List in its place.
// It passes over the JSON patches that kustomize keeps among manifests.
func Decode(manifest io.Reader) (objects []*unstructured.Unstructured, err error) {
	err = EachDocument(manifest, func(document []byte) error {
		if isPatch(document) {
			return nil
		}
		found, err := objectsIn(document)
		objects = append(objects, found...)
		return err
	})
	return objects, err
}

// EachDocument calls use with each document of YAML or JSON that is not empty, as JSON, until one fails.
func EachDocument(manifest io.Reader, use func(document []byte) error) error {
	text := transform.NewReader(manifest, unicode.BOMOverride(transform.Nop))
	content, err := io.ReadAll(io.LimitReader(text, maxSize+1))
	if err != nil {
		return err
	}
	if len(content) > maxSize {
		return fmt.Errorf("it is over the limit of %d MiB: give fewer objects", maxSize>>20)
	}
	// The decoder parts documents only at line feeds, and would drop all but the first of an old Mac's file.
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content))
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(lines), 4096)
	for number := 1; ; number++ {
		var document json.RawMessage
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("document %d: it is not valid YAML: %w", number, err)
		case len(document) == 0 || string(document) == "null":
			continue
		}
		if err := use(document); err != nil {
			return fmt.Errorf("document %d: %w", number, err)
		}
	}
}

func isPatch(document []byte) bool {
	var operations []struct{ Op string }
	err := json.Unmarshal(document, &operations)
	return err == nil && (len(operations) == 0 || operations[0].Op != "")
}

func objectsIn(document []byte) (objects []*unstructured.Unstructured, _ error) {
	decoded, err := runtime.Decode(unstructured.UnstructuredJSONScheme, document)
	if err != nil {
		return nil, errNoObject
	}
	switch decoded := decoded.(type) {
	case *unstructured.Unstructured:
		objects = append(objects, decoded)
	case *unstructured.UnstructuredList:
		for i := range decoded.Items {
			objects = append(objects, &decoded.Items[i])
		}
	}
	for _, obj := range objects {
		if obj.GetAPIVersion() == "" || obj.GetKind() == "" {
			return nil, errNoObject
		}
	}
	return objects, nil
}
