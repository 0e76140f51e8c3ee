package main

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

var withChildren = []string{"--watches-file=watches-children.yaml", "--status=both"}

// storedChild returns a child of a format version for an owner. It works out the sums as that file says.
func storedChild(t *testing.T, file string, document int, namespace string, owner client.Object, uid types.UID) *unstructured.Unstructured {
	const controller = "widget-v1-controller"
	ns, ownerUID := owner.GetNamespace(), string(owner.GetUID())
	child := sample(t, file, document, namespace, owner.GetName(), ownerUID)
	child.SetName(strings.ReplaceAll(child.GetName(), "NS", ns))
	sum := func(words ...string) uint64 {
		whole := sha256.Sum256([]byte(strings.Join(words, "\x00")))
		return binary.BigEndian.Uint64(whole[:])
	}
	short := func(words ...string) string {
		digits := "00000000" + strconv.FormatUint(sum(words...), 36)
		return digits[len(digits)-8:]
	}
	fill := strings.NewReplacer(
		"NS", ns,
		"HASH", fmt.Sprintf("%016x", sum(ownerUID, controller, "configmaps", namespace, child.GetName(), "playloop-owner")),
		"BINDING", short(ownerUID, string(uid)),
		"LINEAGE", short("Widget.test.playloop.io", ns+"/"+owner.GetName(), controller, "configmaps", namespace, child.GetName()),
	)
	labels, annotations := child.GetLabels(), child.GetAnnotations()
	for _, values := range []map[string]string{labels, annotations} {
		for key, value := range values {
			values[key] = fill.Replace(value)
		}
	}
	child.SetLabels(labels)
	child.SetAnnotations(annotations)
	return child
}

// putStored stores the first two children of a format version.
func putStored(t *testing.T, c *reconcilertest.Cluster, file string, owner client.Object) (children []*unstructured.Unstructured) {
	for i, namespace := range []string{owner.GetNamespace(), "default"} {
		child := storedChild(t, file, i+1, namespace, owner, "")
		tc.Must(t, c.Create(t.Context(), child, client.FieldOwner("playloop-owner")))
		child.SetLabels(storedChild(t, file, i+1, namespace, owner, child.GetUID()).GetLabels())
		tc.Must(t, c.Update(t.Context(), child, client.FieldOwner("playloop-owner")))
		children = append(children, child)
	}
	return children
}

func TestStoredMarksAreTakenOver(t *testing.T) {
	for _, file := range []string{"v2-stored.yaml", "v3-stored.yaml"} {
		c, ns := reconcilertest.Connect(t, shared.Get(t).Config, nil), shared.Get(t).Namespace(t)
		widget := sample(t, file, 0, ns, "w", "")
		widget.Object["spec"] = map[string]any{"size": int64(2)}
		c.Put(widget)
		children := putStored(t, c, file, widget)
		shared.Operator(t, project, ns, nil, withChildren...)
		c.AwaitGone(children[0])
		c.Await(widget, "Ready", metav1.ConditionTrue)
		c.Remove(widget)
		c.AwaitGone(children[1])
	}
}

// No edit explains why the run leaves it out, so it may be from a task that runs once.
func TestAChildOfVersion2ThatASettledObjectDoesNotAskForStays(t *testing.T) {
	c, ns := reconcilertest.Connect(t, shared.Get(t).Config, nil), shared.Get(t).Namespace(t)
	widget := sample(t, "v2-stored.yaml", 0, ns, "w", "")
	widget.Object["spec"] = map[string]any{"size": int64(2)}
	c.Put(widget)
	tc.Must(t, status.NewWriter(c, status.Join(status.Standard(), status.Legacy())).End(t.Context(), widget, runner.Result{}, nil))
	children := putStored(t, c, "v2-stored.yaml", widget)
	operator := shared.Operator(t, project, ns, nil, withChildren...)
	tc.Contains(t, c.AwaitEvent(widget, "NotPruned"), "/extra", "no two runs")
	c.Edit(widget, func() { widget.Object["spec"] = map[string]any{"size": int64(3)} })
	c.Await(widget, "Ready", metav1.ConditionTrue)
	c.Remove(widget)
	tc.Equal(t, strings.Count(operator.Log(), "Deleted ConfigMap "+ns), 0)
	c.AwaitGone(children[1])
}

func TestARoleIsPrunedAfterAndStoresVersion3(t *testing.T) {
	c, ns := reconcilertest.Connect(t, shared.Get(t).Config, nil), shared.Get(t).Namespace(t)
	metrics := tc.FreeAddress(t).String()
	operator := shared.Operator(t, project, ns, nil, append(withChildren, "--metrics-bind-address="+metrics)...)
	widget := tc.Widget(ns, "w", map[string]any{"size": int64(1)})
	c.Put(widget)
	awaitLogs(t, operator, "Run ended", 2)
	c.Read(widget)
	stored := func(obj *unstructured.Unstructured) []any {
		annotations := obj.GetAnnotations()
		delete(annotations, "kubectl.kubernetes.io/last-applied-configuration")
		return []any{obj.GetLabels(), annotations, obj.GetFinalizers(), obj.GetOwnerReferences()}
	}
	tc.Equal(t, stored(widget), stored(sample(t, "v3-stored.yaml", 0, ns, "w", "")))
	for i, namespace := range []string{ns, "default"} {
		got := storedChild(t, "v3-stored.yaml", i+1, namespace, widget, "")
		c.Read(got)
		tc.Equal(t, stored(got), stored(storedChild(t, "v3-stored.yaml", i+1, namespace, widget, got.GetUID())))
	}

	extra := configMap(ns, "extra")
	for _, key := range []string{"trouble", "overlooked", "early", "whole"} {
		tc.Must(t, c.Get(t.Context(), client.ObjectKeyFromObject(extra), extra))
		c.Edit(widget, func() { widget.Object["spec"] = map[string]any{"size": int64(2), key: true} })
		c.Await(widget, "Ready", metav1.ConditionTrue)
	}
	c.AwaitGone(extra)
	tc.Contains(t, operator.Log(), "main.yml:16", "main.yml:20", "ended the run early")
	tc.Equal(t, c.AwaitEvent(widget, "Pruned"), "Deleted ConfigMap "+ns+"/extra")
	tc.Contains(t, get(t, "http://"+metrics+"/metrics"), `playloop_pruned_children_total{controller="widget-v1-controller"} 1`)
	awaitLogs(t, operator, "Run ended", 7)

	user := tc.Widget(ns, "user", map[string]any{"size": int64(2)})
	c.Put(user)
	awaitLogs(t, operator, "Run ended", 9)
	got := storedChild(t, "v3-stored.yaml", 3, ns, user, "")
	c.Read(got)
	want, key := storedChild(t, "v3-stored.yaml", 3, ns, user, got.GetUID()), "users.playloop.io/"+string(user.GetUID())
	tc.Equal(t,
		[]any{got.GetLabels()[key], got.GetAnnotations()[key], got.GetOwnerReferences()[1:]},
		[]any{want.GetLabels()[key], want.GetAnnotations()[key], want.GetOwnerReferences()})
	c.Remove(widget)
	tc.Equal(t, strings.Count(operator.Log(), "Run started"), 10)
}

// Each sample is a way in which a role really comes to leave a child out.
func TestARoleLosesNothingThatItDidNotMeanToDrop(t *testing.T) {
	c, ns := reconcilertest.Connect(t, shared.Get(t).Config, nil), shared.Get(t).Namespace(t)
	operator := shared.Operator(t, project, ns, nil, "--watches-file=watches-samples.yaml", "--status=standard")
	widget := tc.Widget(ns, "w", map[string]any{"dropped": false})
	gate := configMap(ns, "gate")
	c.Put(gate)
	c.Put(widget)
	awaitLogs(t, operator, "Run ended", 2)
	edit := func(spec map[string]any) {
		c.Edit(widget, func() { widget.Object["spec"] = spec })
		c.Await(widget, "Ready", metav1.ConditionTrue)
	}
	uids := func() (all []types.UID) {
		for _, name := range []string{"behind-flag", "when-changed", "by-handler", "below-gate"} {
			child := configMap(ns, name)
			tc.Must(t, c.Get(t.Context(), client.ObjectKeyFromObject(child), child))
			all = append(all, child.UID)
		}
		return all
	}
	before := uids()

	c.Edit(gate, func() { gate.Data = map[string]string{"state": "not ready"} })
	edit(map[string]any{"dropped": false, "round": int64(1)})
	edit(map[string]any{"dropped": false, "round": int64(2)})
	tc.Contains(t, operator.Log(), "/below-gate is no longer used", "Wait for the gate", "ended the run early")
	c.Edit(gate, func() { gate.Data = nil })
	edit(map[string]any{"dropped": false, "partly": true})
	edit(map[string]any{"dropped": false, "partly": true, "round": int64(2)})
	tc.Contains(t, operator.Log(), "the registry did not answer")

	edit(map[string]any{"dropped": true})
	c.AwaitGone(configMap(ns, "optional")) // although a probe fails in every run, and the role lists its ConfigMaps
	tc.Equal(t, uids(), before)
}
