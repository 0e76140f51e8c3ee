package diff

import (
	"fmt"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/playloop-io/playloop/internal/manifests"
)

// manifestsIn returns a file, or the manifests in a folder, as kubectl finds them.
func manifestsIn(path string, recursive bool) ([]string, error) {
	if strings.Contains(path, "://") {
		return nil, fmt.Errorf("%s is no file: download it, or pipe it into -f -", path)
	}
	info, err := os.Stat(path)
	if path == "-" || err != nil || !info.IsDir() {
		return []string{path}, nil // to read it tells what is wrong
	}
	files, err := manifests.InFolder(path, recursive)
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("the folder %s has no .yaml, .yml or .json file: add -R to read the folders within it", path)
	}
	return files, err
}

// readManifest returns the objects in a file, or on standard input for the name "-".
func readManifest(name string) ([]*unstructured.Unstructured, error) {
	file := os.Stdin
	if name != "-" {
		var err error
		file, err = os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
	}
	objects, err := manifests.Decode(file)
	for _, obj := range objects {
		obj.SetResourceVersion("") // it is a manifest, even if it was saved from the cluster
	}
	return objects, err
}
