package ansible_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

func TestALookupDoesNotInheritTheCredentialsOfAnEarlierOne(t *testing.T) {
	req, _ := inCluster(t, nil)
	server := shared.Get(t)
	req.Vars = fields{"admin": server.Kubeconfig, "server": server.Config.Host}
	got := run(t, role(t, `
- set_stats: {data: {first: "{{ lookup('kubernetes.core.k8s', kind='Namespace', resource_name='default', kubeconfig=admin).kind }}"}}
- debug:
    msg: "{{ lookup('kubernetes.core.k8s', kind='Namespace', resource_name='default', host=server, api_key='wrong', validate_certs=false).kind }}"
`), req)
	tc.Equal(t, got.Tasks(), []string{"set_stats: ok", "debug: failed"})
	tc.Contains(t, got.err, "Unauthorized")
}

func TestEventsWithATimestampAreEachNew(t *testing.T) {
	req, admin := inCluster(t, nil)
	tc.Must(t, run(t, role(t, `
- k8s_event: {name: hello, namespace: "{{ meta.namespace }}", message: Hello, reason: Greeted, appendTimestamp: true}
  loop: [1, 2, 3]
`), req).err)
	var list corev1.EventList
	tc.Must(t, admin.List(t.Context(), &list, client.InNamespace(req.Object.GetNamespace())))
	tc.Equal(t, len(list.Items), 3)
	for _, event := range list.Items {
		if !strings.HasPrefix(event.Name, "hello.") || event.Count != 1 {
			t.Errorf("the Event is %+v", event)
		}
	}
}
