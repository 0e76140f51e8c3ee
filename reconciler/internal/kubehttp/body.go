package kubehttp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

const (
	protobufMagic = "k8s\x00"
	// MaxBody is the API server's own limit.
	MaxBody = 3 << 20
)

// UnwrapProtobuf returns the envelope of a body, or nil if the body is not protobuf.
func UnwrapProtobuf(body []byte) *runtime.Unknown {
	inner, isProtobuf := bytes.CutPrefix(body, []byte(protobufMagic))
	if !isProtobuf {
		return nil
	}
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(inner); err != nil {
		return nil
	}
	return &envelope
}

// ObjectsIn returns the metadata of the objects in a response: one object, a
// list, a table, or the Status that answers a deletion.
func ObjectsIn(body []byte) []metav1.PartialObjectMetadata {
	var all struct {
		metav1.PartialObjectMetadata
		Items   []metav1.PartialObjectMetadata `json:"items"`
		Details *metav1.StatusDetails          `json:"details"`
		Rows    []struct {
			Object metav1.PartialObjectMetadata `json:"object"`
		} `json:"rows"`
	}
	// A field that does not decode is left empty, which is all that callers need.
	switch envelope := UnwrapProtobuf(body); {
	case envelope == nil:
		_ = json.Unmarshal(body, &all)
	case envelope.Kind == "Status":
		var status metav1.Status
		_ = status.Unmarshal(envelope.Raw)
		all.Details = status.Details
	case strings.HasSuffix(envelope.Kind, "List"):
		// In protobuf, every list and every object begins as these two do.
		var list metav1.PartialObjectMetadataList
		_ = list.Unmarshal(envelope.Raw)
		all.Items = list.Items
	default:
		_ = all.Unmarshal(envelope.Raw)
		all.APIVersion, all.Kind = envelope.APIVersion, envelope.Kind
	}
	if all.UID == "" && all.Details != nil {
		all.UID = all.Details.UID
	}
	for _, row := range all.Rows {
		if row.Object.UID != "" {
			all.Items = append(all.Items, row.Object)
		}
	}
	if all.UID == "" {
		return all.Items
	}
	return []metav1.PartialObjectMetadata{all.PartialObjectMetadata}
}

// DeleteOptionsIn returns the options in the body of a DELETE, or none for one that the API server would refuse.
func DeleteOptionsIn(body []byte) (options metav1.DeleteOptions) {
	if envelope := UnwrapProtobuf(body); envelope != nil {
		_ = options.Unmarshal(envelope.Raw)
	} else {
		_ = yaml.Unmarshal(body, &options)
	}
	return options
}

// IsAlreadyExists reports a response that holds a Status with that reason.
func IsAlreadyExists(body []byte) bool {
	var status metav1.Status
	if envelope := UnwrapProtobuf(body); envelope != nil && envelope.Kind == "Status" {
		_ = status.Unmarshal(envelope.Raw) // what does not decode has no reason
	} else {
		_ = json.Unmarshal(body, &status)
	}
	return status.Reason == metav1.StatusReasonAlreadyExists
}

// EditMetadata lets edit change the owners, labels, annotations, managers, UID and resourceVersion
// in a request's object or merge patch. All else stays as it was sent. YAML comes back as JSON.
func EditMetadata(body []byte, header http.Header, edit func(*metav1.ObjectMeta)) ([]byte, error) {
	if envelope := UnwrapProtobuf(body); envelope != nil {
		return editProtobuf(envelope, edit)
	}
	object, metadata, before, err := decodeMetadata(body, header)
	if err != nil {
		return nil, err
	}
	after, changed := before.DeepCopy(), false
	edit(after)
	for field, values := range map[string][2]any{
		"ownerReferences": {before.OwnerReferences, after.OwnerReferences},
		"labels":          {before.Labels, after.Labels},
		"annotations":     {before.Annotations, after.Annotations},
		"managedFields":   {before.ManagedFields, after.ManagedFields},
		"uid":             {before.UID, after.UID},
		"resourceVersion": {before.ResourceVersion, after.ResourceVersion},
	} {
		if !reflect.DeepEqual(values[0], values[1]) {
			metadata[field], _ = marshalVerbatim(values[1]) // what was decoded from JSON encodes again
			changed = true
		}
	}
	if !changed {
		return body, nil
	}
	if MediaType(header) == runtime.ContentTypeYAML {
		header.Set("Content-Type", runtime.ContentTypeJSON)
	}
	object["metadata"], _ = marshalVerbatim(metadata)
	return marshalVerbatim(object)
}

type rawFields = map[string]json.RawMessage

func decodeMetadata(body []byte, header http.Header) (object, metadata rawFields, meta metav1.ObjectMeta, err error) {
	if strings.HasSuffix(MediaType(header), "yaml") && !json.Valid(body) {
		body, err = yaml.YAMLToJSON(body)
		if err != nil {
			return nil, nil, meta, err
		}
	}
	err = json.Unmarshal(body, &object)
	if err != nil || object == nil {
		return nil, nil, meta, cmp.Or(err, errors.New("no object"))
	}
	if sent := object["metadata"]; sent != nil {
		err = errors.Join(json.Unmarshal(sent, &metadata), json.Unmarshal(sent, &meta))
	}
	if metadata == nil {
		metadata = rawFields{}
	}
	return object, metadata, meta, err
}

// LockIn returns the resourceVersion to which the run itself has locked a write, or "".
func LockIn(body []byte, header http.Header) (version string) {
	note := func(meta *metav1.ObjectMeta) { version = meta.ResourceVersion }
	_, _ = EditMetadata(body, header, note) // none, if malformed
	return version
}

// LockJSONPatch makes a JSON patch hold for one resourceVersion only.
func LockJSONPatch(body []byte, version string) ([]byte, error) {
	const path = "/metadata/resourceVersion"
	var steps []json.RawMessage
	if err := json.Unmarshal(body, &steps); err != nil || bytes.Contains(body, []byte(path)) {
		return nil, cmp.Or(err, errors.New("it has a lock of its own"))
	}
	lock, _ := json.Marshal(map[string]string{"op": "add", "path": path, "value": version}) // plain fields
	return marshalVerbatim(append(steps, lock))
}

// marshalVerbatim leaves <, > and & alone: escaping them could push a body over the limit.
func marshalVerbatim(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return out.Bytes(), err
}

// editProtobuf needs no scheme: the metadata is field 1 of every kind, and is written first.
func editProtobuf(envelope *runtime.Unknown, edit func(*metav1.ObjectMeta)) ([]byte, error) {
	number, wire, tagSize := protowire.ConsumeTag(envelope.Raw)
	if number != 1 || wire != protowire.BytesType {
		return nil, errors.New("no metadata")
	}
	encoded, size := protowire.ConsumeBytes(envelope.Raw[tagSize:])
	var meta metav1.ObjectMeta
	if err := cmp.Or(protowire.ParseError(size), meta.Unmarshal(encoded)); err != nil {
		return nil, err
	}
	edit(&meta)
	encoded, err := meta.Marshal()
	if err != nil {
		return nil, err
	}
	head := protowire.AppendBytes(bytes.Clone(envelope.Raw[:tagSize]), encoded)
	envelope.Raw = append(head, envelope.Raw[tagSize+size:]...)
	encoded, err = envelope.Marshal()
	return append([]byte(protobufMagic), encoded...), err
}
