package main

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
)

// The object is as a restore leaves it: its UID is not the one in the record. The role names none of those children.
func TestAStoredRecordOfHealthIsTakenOver(t *testing.T) {
	const key = "playloop.io/health"
	c, ns := reconcilertest.Connect(t, shared.Get(t).Config, nil), shared.Get(t).Namespace(t)
	sum := sha256.Sum256([]byte(`{"spec":{"size":1}}`))
	widget := sample(t, "v3-health.yaml", 0, ns, "w", "before-the-restore")
	record := strings.Replace(widget.GetAnnotations()[key], "SPEC", fmt.Sprintf("%x", sum[:8]), 1)
	widget.SetAnnotations(map[string]string{key: record})
	c.Put(widget)
	shared.Operator(t, project, ns, nil, withChildren...)
	tc.Contains(t, c.Await(widget, "Ready", metav1.ConditionFalse).Message,
		"Deployment "+ns+"/web: it is missing", "Job "+ns+"/migrate: it has failed, and is gone: BackoffLimitExceeded")
	tc.Equal(t, widget.GetAnnotations()[key], strings.Replace(record, "before-the-restore", string(widget.GetUID()), 1))
}
