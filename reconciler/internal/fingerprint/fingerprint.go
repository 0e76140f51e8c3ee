// Package fingerprint stands for objects and their versions in eight bytes.
package fingerprint

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// Sum is a fingerprint.
type Sum uint64

func of(data []byte) Sum {
	sum := sha256.Sum256(data)
	return Sum(binary.BigEndian.Uint64(sum[:]))
}

// Of stands for a list of words.
func Of(words ...string) Sum { return of([]byte(strings.Join(words, "\x00"))) }

// Version stands for one resourceVersion of one object.
func Version(uid types.UID, resourceVersion string) Sum { return Of(string(uid), resourceVersion) }

// Deletion stands for the end of an object.
func Deletion(uid types.UID) Sum { return Version(uid, "deleted") }

// Content stands for what an object says, without its status and the books that controllers keep on it.
// Those include the owners that runs give it, which change as other objects begin and cease to share it.
func Content(object map[string]any) Sum {
	object = maps.Clone(object)
	delete(object, "status")
	delete(object, "apiVersion") // a watch may move to another
	if metadata, ok := object["metadata"].(map[string]any); ok {
		object["metadata"] = []any{
			withoutBooks(metadata["labels"]),
			withoutBooks(metadata["annotations"]),
			controllersAmong(metadata["ownerReferences"]),
		}
	}
	encoded, _ := json.Marshal(object) // it came from JSON
	return of(encoded)
}

// IsBookkeeping reports a label or an annotation that says nothing of what an object should be.
func IsBookkeeping(key string) bool {
	switch key {
	case "deployment.kubernetes.io/revision": // the Deployment controller writes it after each roll-out
		return true
	case "operator-sdk/primary-resource", "operator-sdk/primary-resource-type":
		return true
	case "playloop.io/children", "playloop.io/owner", "playloop.io/mark", "playloop.io/origin":
		return true
	case "playloop.io/history", "playloop.io/crowded", "playloop.io/rollout", "playloop.io/health", "playloop.io/once":
		return true
	}
	return strings.HasPrefix(key, "users.playloop.io/")
}

func withoutBooks(field any) map[string]any {
	all, _ := field.(map[string]any)
	rest := map[string]any{}
	for key, value := range all {
		if !IsBookkeeping(key) {
			rest[key] = value
		}
	}
	return rest
}

func controllersAmong(field any) (controllers []any) {
	references, _ := field.([]any)
	for _, reference := range references {
		fields, _ := reference.(map[string]any)
		if fields["controller"] == true {
			controllers = append(controllers, reference)
		}
	}
	return controllers
}
