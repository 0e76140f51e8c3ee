package gateway

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// learnSecretsInBody takes the values out of any request or response about Secrets.
func learnSecretsInBody(secrets *redact.Secrets, body []byte) {
	envelope := kubehttp.UnwrapProtobuf(body)
	if envelope == nil {
		var decoded any
		if err := json.Unmarshal(body, &decoded); err != nil {
			_ = yaml.Unmarshal(body, &decoded) // what is neither has nothing to learn
		}
		learnSecrets(secrets, decoded)
		return
	}
	list := corev1.SecretList{Items: make([]corev1.Secret, 1)}
	switch envelope.Kind {
	case "Secret":
		_ = list.Items[0].Unmarshal(envelope.Raw) // what does not decode, the API server refuses
	case "SecretList":
		_ = list.Unmarshal(envelope.Raw)
	}
	for _, secret := range list.Items {
		for _, value := range secret.Data {
			secrets.Add(value)
		}
		for _, value := range secret.StringData {
			secrets.Add([]byte(value))
		}
	}
}

// learnSecrets walks decoded JSON: a Secret, a list, a table, a watch event or a patch.
func learnSecrets(secrets *redact.Secrets, node any) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			learnSecrets(secrets, item)
		}
	case map[string]any:
		if path, isPatch := node["path"].(string); isPatch {
			field, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
			node = map[string]any{field: node["value"]}
		}
		learnValues(secrets, node["data"], true)
		learnValues(secrets, node["stringData"], false)
		for _, holder := range []string{"items", "rows", "object"} {
			learnSecrets(secrets, node[holder])
		}
	}
}

// learnValues takes malformed values too, since those are the ones that an error quotes.
func learnValues(secrets *redact.Secrets, node any, encoded bool) {
	switch node := node.(type) {
	case nil:
	case map[string]any:
		for _, value := range node {
			learnValues(secrets, value, encoded)
		}
	case string:
		if decoded, err := base64.StdEncoding.DecodeString(node); encoded && err == nil {
			secrets.Add(decoded)
		} else {
			secrets.Add([]byte(node))
		}
	default:
		secrets.Add(fmt.Append(nil, node))
	}
}

// secretWatch learns each event of a watch on Secrets before the run can read the end of it.
type secretWatch struct {
	io.ReadCloser
	secrets  *redact.Secrets
	protobuf bool
	partial  []byte
}

func newSecretWatch(resp *http.Response, secrets *redact.Secrets) io.ReadCloser {
	return &secretWatch{
		ReadCloser: resp.Body,
		secrets:    secrets,
		protobuf:   kubehttp.MediaType(resp.Header) == runtime.ContentTypeProtobuf,
	}
}

func (w *secretWatch) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	w.partial = append(w.partial, p[:n]...)
	for frame, whole := w.next(); whole; frame, whole = w.next() {
		learnSecretsInBody(w.secrets, frame)
	}
	return n, err
}

func (w *secretWatch) next() (frame []byte, whole bool) {
	if !w.protobuf {
		frame, rest, whole := bytes.Cut(w.partial, []byte("\n"))
		if whole {
			w.partial = rest
		}
		return frame, whole
	}
	const prefix = 4 // the length of the frame
	if len(w.partial) < prefix || len(w.partial) < prefix+int(binary.BigEndian.Uint32(w.partial)) {
		return nil, false
	}
	end := prefix + int(binary.BigEndian.Uint32(w.partial))
	var event metav1.WatchEvent
	_ = event.Unmarshal(w.partial[prefix:end])
	w.partial = w.partial[end:]
	return event.Object.Raw, true
}
