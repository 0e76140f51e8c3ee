package scaffold

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/playloop-io/playloop/reconciler/internal/manifests"
)

// manifest is one object, with the fields of each kind that is read here.
type manifest struct {
	metav1.TypeMeta
	Metadata struct{ Name string }
	Spec     json.RawMessage
	Items    []manifest

	Rules    []rbacv1.PolicyRule
	RoleRef  rbacv1.RoleRef
	Subjects []rbacv1.Subject

	file       string
	crd        apiextensionsv1.CustomResourceDefinitionSpec
	deployment appsv1.DeploymentSpec
}

// manifests returns the objects in a folder and below it, and whether those are all.
func (p *project) manifests(folder string) (all []manifest, complete bool) {
	complete = true
	_ = fs.WalkDir(os.DirFS(p.dir), folder, func(file string, _ fs.DirEntry, _ error) error {
		if !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(file)) {
			return nil
		}
		objects, err := p.objectsIn(file)
		if err != nil {
			p.advise(file, "it is not checked, since it cannot be read: %v", err)
			complete = false
		}
		all = append(all, objects...)
		return nil
	})
	return all, complete
}

func (p *project) objectsIn(file string) (objects []manifest, err error) {
	found, err := documents[manifest](filepath.Join(p.dir, file))
	for _, document := range found {
		for _, m := range append(document.Items, document) {
			m.file = file
			switch m.Kind {
			case "CustomResourceDefinition":
				err = errors.Join(err, json.Unmarshal(m.Spec, &m.crd))
			case "Deployment":
				err = errors.Join(err, json.Unmarshal(m.Spec, &m.deployment))
			}
			objects = append(objects, m)
		}
	}
	return objects, err
}

// documents returns the mappings in a file of YAML or JSON. A list, such as a patch for kustomize, is passed over.
func documents[T any](path string) (all []T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	err = manifests.EachDocument(file, func(raw []byte) error {
		if raw[0] != '{' {
			return nil
		}
		var document T
		if err := json.Unmarshal(raw, &document); err != nil {
			return err
		}
		all = append(all, document)
		return nil
	})
	return all, err
}
