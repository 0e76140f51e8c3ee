package gateway

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/playloop-io/playloop/reconciler/internal/changes"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// answerBytes bounds what a session keeps of its answers. As a rule, a write follows soon after its read.
const answerBytes = 8 << 20

// answers has each object as the server last showed it, so that the fields that a write changes can be named.
// They hold the values of Secrets, so they end with the session and are no part of its inventory.
type answers struct {
	mu     sync.Mutex
	bodies map[view][]byte
	size   int
}

// view is one form in which the server shows an object.
type view struct {
	inventory.Address
	isScale bool
}

func viewOf(c kubehttp.Call) view { return view{c.Address, c.Subresource == "scale"} }

func (a *answers) last(c kubehttp.Call) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.bodies[viewOf(c)]
}

func (a *answers) keep(c kubehttp.Call, resp *http.Response, body []byte) {
	if c.Name == "" || !c.IsView() || resp.StatusCode/100 != 2 || c.DryRun {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.size += len(body) - len(a.bodies[viewOf(c)])
	if a.bodies == nil || a.size > answerBytes {
		a.bodies, a.size = map[view][]byte{}, len(body)
	}
	a.bodies[viewOf(c)] = body
}

func (a *answers) drop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bodies, a.size = nil, 0
}

// noteEffect puts into the inventory what a write of the run has done, other than a deletion.
func (s *Session) noteEffect(c kubehttp.Call, r reply, object *metav1.PartialObjectMetadata, e *inventory.Entry) {
	switch {
	case r.StatusCode == http.StatusCreated && c.Subresource == "":
		e.NoteCreation()
	case object.ResourceVersion == r.base, !c.IsView():
	case c.Subresource == "status" && object.UID == s.owner.UID: // the object itself shows that
	default:
		before, after := s.decode(r.before, object.UID), s.decode(r.body, object.UID)
		if before == nil || after == nil {
			e.NoteEdit(nil)
		} else if fields := fieldsOf(c, before, after); len(fields) > 0 {
			e.NoteEdit(fields)
		}
	}
}

func fieldsOf(c kubehttp.Call, before, after map[string]any) []string {
	if c.Subresource == "status" {
		return changes.StatusFields(before, after)
	}
	return changes.Fields(before, after)
}

// decode returns the whole object with that UID that an answer shows, or nil.
func (s *Session) decode(body []byte, uid types.UID) (object map[string]any) {
	if kubehttp.UnwrapProtobuf(body) == nil {
		_ = kubejson.Unmarshal(body, &object) // what is no JSON shows no object
	} else if typed := s.decodeProtobuf(body); typed != nil {
		encoded, _ := json.Marshal(typed) // every type of the API has a JSON form
		_ = kubejson.Unmarshal(encoded, &object)
	}
	if items, _ := object["items"].([]any); len(items) == 1 && strings.HasSuffix(stringAt(object, "kind"), "List") {
		object, _ = items[0].(map[string]any) // the answer to a field selector
	}
	metadata, _ := object["metadata"].(map[string]any)
	if stringAt(metadata, "uid") != string(uid) || stringAt(object, "kind") == "PartialObjectMetadata" {
		return nil
	}
	return object
}

func (s *Session) decodeProtobuf(body []byte) runtime.Object {
	for _, scheme := range []*runtime.Scheme{s.gateway.scheme, clientgoscheme.Scheme} {
		if typed, _, err := protobuf.NewSerializer(scheme, scheme).Decode(body, nil, nil); err == nil {
			return typed
		}
	}
	return nil
}

func stringAt(fields map[string]any, key string) string {
	value, _ := fields[key].(string)
	return value
}
