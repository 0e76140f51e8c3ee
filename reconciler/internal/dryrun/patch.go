package dryrun

import (
	"fmt"
	"net/http"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// decode takes an object in JSON, YAML or protobuf.
func decode(body []byte) (*object, error) {
	obj := &object{}
	if kubehttp.UnwrapProtobuf(body) == nil {
		if err := yaml.Unmarshal(body, &obj.Object); err != nil || obj.Object == nil {
			return nil, apierrors.NewBadRequest(fmt.Sprint("the body is not an object: ", err))
		}
		return obj, nil
	}
	typed, kind, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	obj.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	obj.SetGroupVersionKind(*kind)
	return obj, err
}

// applied returns what a patch makes of an object. Without a type or an object, the body is the whole.
func applied(now *object, patchType types.PatchType, body []byte) (*object, error) {
	if now == nil || patchType == "" {
		return decode(body)
	}
	document, _ := json.Marshal(now) // it came from JSON
	typed, unknown := scheme.Scheme.New(now.GroupVersionKind())
	var err error
	if patchType == types.ApplyYAMLPatchType { // without the server's books on managers, it removes no field
		patchType = types.StrategicMergePatchType
		if unknown != nil {
			patchType = types.MergePatchType
		}
		body, err = yaml.ToJSON(body)
		if err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
	}
	switch {
	case patchType == types.MergePatchType:
		document, err = jsonpatch.MergePatch(document, body)
	case patchType == types.StrategicMergePatchType && unknown == nil:
		document, err = strategicpatch.StrategicMergePatch(document, body, typed)
	case patchType == types.JSONPatchType:
		var steps jsonpatch.Patch
		steps, err = jsonpatch.DecodePatch(body)
		if err == nil {
			document, err = steps.Apply(document)
		}
	default:
		const code = http.StatusUnsupportedMediaType // as for a custom resource; clients then try a merge patch
		return nil, apierrors.NewGenericServerResponse(code, "patch", schema.GroupResource{}, "", "", 0, false)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return decode(document)
}

// difference returns the merge patch from one object to another, without what only the server sets.
func difference(from, to *object) ([]byte, error) {
	var documents [2][]byte
	for i, obj := range []*object{from, to} {
		obj = obj.DeepCopy()
		for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
			unstructured.RemoveNestedField(obj.Object, "metadata", field)
		}
		documents[i], _ = json.Marshal(obj) // it came from JSON
	}
	return jsonpatch.CreateMergePatch(documents[0], documents[1])
}
