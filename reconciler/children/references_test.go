package children

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

func TestWhatRefersToAChild(t *testing.T) {
	for _, c := range []struct {
		kind, spec string
		want       bool
	}{
		{"ConfigMap", `{volumes: [{name: v, configMap: {name: x}}]}`, true},
		{"ConfigMap", `{volumes: [{projected: {sources: [{configMap: {name: x}}]}}]}`, true},
		{"ConfigMap", `{containers: [{env: [{valueFrom: {configMapKeyRef: {name: x, key: k}}}]}]}`, true},
		{"ConfigMap", `{initContainers: [{envFrom: [{configMapRef: {name: x}}]}]}`, true},
		{"ConfigMap", `{configMaps: [a, x]}`, true},
		{"Secret", `{volumes: [{secret: {secretName: x}}]}`, true},
		{"Secret", `{imagePullSecrets: [{name: x}]}`, true},
		{"Secret", `{csi: {nodePublishSecretRef: {name: x}}}`, true},
		{"PersistentVolumeClaim", `{volumes: [{persistentVolumeClaim: {claimName: x}}]}`, true},
		{"ServiceAccount", `{jobTemplate: {spec: {template: {spec: {serviceAccountName: x}}}}}`, true},
		{"Service", `{serviceName: x}`, true},
		{"Service", `{rules: [{http: {paths: [{backend: {service: {name: x}}}]}}]}`, true},
		{"PriorityClass", `{priorityClassName: x}`, true},
		{"Issuer", `{issuerRef: {kind: Issuer, name: x}}`, true},

		{"ConfigMap", `{volumes: [{name: x, configMap: {name: other}}]}`, false},
		{"ConfigMap", `{volumes: [{secret: {secretName: x}}], containers: [{name: x}]}`, false},
		{"ConfigMap", `{containers: [{env: [{valueFrom: {configMapKeyRef: {name: other, key: x}}}]}]}`, false},
		{"Service", `{serviceAccountName: x, template: {metadata: {labels: {service: x}}}}`, false},
		{"Service", `{selector: {matchLabels: {service: x}}}`, false},
	} {
		var spec map[string]any
		tc.Must(t, yaml.Unmarshal([]byte(c.spec), &spec))
		if got := refersTo(map[string]any{"spec": spec}, c.kind, "x"); got != c.want {
			t.Errorf("%s x in %s: got %t", c.kind, c.spec, got)
		}
	}
}
