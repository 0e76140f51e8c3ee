package diff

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

// maxManifest has room for the list of a large fleet.
const maxManifest = 64 << 20

// manifestsIn returns a file, or the manifests in a folder, as kubectl finds them.
func manifestsIn(path string, recursive bool) (files []string, err error) {
	if strings.Contains(path, "://") {
		return nil, fmt.Errorf("%s is no file: download it, or pipe it into -f -", path)
	}
	if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
		return []string{path}, nil // to read it tells what is wrong
	}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case entry.IsDir() && (!recursive || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case !entry.IsDir() && isManifest(strings.ToLower(entry.Name())):
			files = append(files, filepath.Join(path, name))
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("the folder %s has no .yaml, .yml or .json file: add -R to read the folders within it", path)
	}
	return files, err
}

func isManifest(name string) bool {
	isOther := strings.HasPrefix(name, ".") || strings.HasPrefix(name, "kustomization.")
	return !isOther && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name))
}

// readManifest returns the objects in a file, with the items of a list in its place.
// The library has a reader too, but this binary uses only what the library exports.
func readManifest(name string) (objects []*unstructured.Unstructured, err error) {
	content, err := readText(name)
	if err != nil {
		return nil, err
	}
	// The decoder parts documents only at line feeds, and would drop all but the first of an old Mac's file.
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content))
	documents := yaml.NewYAMLOrJSONDecoder(strings.NewReader(lines), 4096)
	for number := 1; ; number++ {
		var document json.RawMessage
		err := documents.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, fmt.Errorf("it is not valid YAML: %w", err)
		case len(document) == 0 || string(document) == "null":
			continue
		}
		found, isValid := objectsIn(document)
		if !isValid { // the decoder's own error would quote a Secret
			return nil, fmt.Errorf("document %d needs an apiVersion and a kind", number)
		}
		objects = append(objects, found...)
	}
}

func readText(name string) ([]byte, error) {
	file := os.Stdin
	if name != "-" {
		var err error
		file, err = os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
	}
	raw, err := io.ReadAll(io.LimitReader(file, maxManifest+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > maxManifest {
		return nil, fmt.Errorf("it is over the limit of %d MiB: give fewer objects", maxManifest>>20)
	}
	content, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	return content, err
}

func objectsIn(document []byte) (objects []*unstructured.Unstructured, isValid bool) {
	decoded, err := runtime.Decode(unstructured.UnstructuredJSONScheme, document)
	if err != nil {
		return nil, false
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
			return nil, false
		}
		obj.SetResourceVersion("") // it is a manifest, even if it was saved from the cluster
	}
	return objects, true
}
