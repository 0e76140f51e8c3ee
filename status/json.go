package status

import (
	"k8s.io/apimachinery/pkg/util/json"
)

// normalized returns fields as the API server would send them back, with exact integers.
func normalized(fields map[string]any) (map[string]any, error) {
	encoded, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	var decoded map[string]any
	err = json.Unmarshal(encoded, &decoded)
	return decoded, err
}

// mergePatch applies RFC 7386 to decoded data, in place.
func mergePatch(target, patch map[string]any) {
	for key, value := range patch {
		switch value := value.(type) {
		case nil:
			delete(target, key)
		case map[string]any:
			inner, isMap := target[key].(map[string]any)
			if !isMap {
				inner = map[string]any{}
				target[key] = inner
			}
			mergePatch(inner, value)
		default:
			target[key] = value
		}
	}
}
