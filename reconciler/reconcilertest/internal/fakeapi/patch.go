package fakeapi

import (
	"net/http"
	"reflect"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func decodeText(body []byte) (*unstructured.Unstructured, error) {
	obj := &unstructured.Unstructured{Object: map[string]any{}}
	return obj, yaml.Unmarshal(body, &obj.Object)
}

func patch(r request, live *unstructured.Unstructured, body []byte) (*unstructured.Unstructured, error) {
	content, err := live.MarshalJSON()
	if err != nil {
		return nil, err
	}
	refusal := func(code int, why string) error {
		return apierrors.NewGenericServerResponse(code, r.Method, r.Resource.GroupResource(), r.Name, why, 0, false)
	}
	switch form := types.PatchType(r.Header.Get("Content-Type")); {
	case form == types.MergePatchType:
		content, err = jsonpatch.MergePatch(content, body)
	case form == types.StrategicMergePatchType && r.kind.builtIn:
		content, err = strategicpatch.StrategicMergePatch(content, body, reflect.New(r.kind.goType).Interface())
	case form == types.JSONPatchType:
		var steps jsonpatch.Patch
		steps, err = jsonpatch.DecodePatch(body)
		if err != nil {
			return nil, err
		}
		content, err = steps.Apply(content)
		if err != nil {
			return nil, refusal(http.StatusUnprocessableEntity, err.Error())
		}
	default:
		return nil, refusal(http.StatusUnsupportedMediaType, string(form))
	}
	if err != nil {
		return nil, err
	}
	return decodeText(content)
}

func (s *server) apply(
	r request, managers *managedfields.FieldManager, live *unstructured.Unstructured, body []byte,
) (*unstructured.Unstructured, error) {
	manager := r.URL.Query().Get("fieldManager")
	if manager == "" {
		return nil, r.invalid(field.Required(field.NewPath("fieldManager"), "is required for apply patch"))
	}
	applied, err := decodeText(body)
	if err != nil {
		return nil, err
	}
	if applied.GetName() == "" {
		applied.SetName(r.Name)
	}
	if !r.kind.builtIn && changesAnothersList(applied, live, manager) {
		return nil, s.cannot("merge a list that two managers write in a " + r.kind.Kind + ", since only its CRD says how")
	}
	merged, err := managers.Apply(live, applied, manager, r.URL.Query().Get("force") == "true")
	if err != nil {
		return nil, err
	}
	return merged.(*unstructured.Unstructured), nil
}

// changesAnothersList reports an apply that would change a list which some other manager has written.
func changesAnothersList(applied, live *unstructured.Unstructured, manager string) bool {
	for _, entry := range live.GetManagedFields() {
		if entry.Manager == manager || entry.FieldsV1 == nil {
			continue
		}
		var owned map[string]any
		if err := yaml.Unmarshal(
			entry.FieldsV1.GetRawBytes(),
			&owned,
		); err == nil &&
			changesList(applied.Object, live.Object, owned) {
			return true
		}
	}
	return false
}

func changesList(applied, live any, owned map[string]any) bool {
	appliedFields, isMap := applied.(map[string]any)
	if !isMap {
		_, isList := applied.([]any)
		return isList && !reflect.DeepEqual(applied, live)
	}
	liveFields, _ := live.(map[string]any)
	for name, value := range appliedFields {
		if inner, isOwned := owned["f:"+name].(map[string]any); isOwned && changesList(value, liveFields[name], inner) {
			return true
		}
	}
	return false
}
