package health

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

func parse(t *testing.T, manifest string) *unstructured.Unstructured {
	t.Helper()
	obj := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{"+strings.ReplaceAll(manifest, "\t", " ")+"}"), &obj.Object); err != nil {
		t.Fatal(err)
	}
	return obj
}

func TestProblems(t *testing.T) {
	const (
		deployment = `apiVersion: apps/v1, kind: Deployment, metadata: {generation: 2}, spec: {replicas: 2}, `
		rolledOut  = `replicas: 2, updatedReplicas: 2, readyReplicas: 2, availableReplicas: 2, conditions: [{type: Available, status: "True"}]`
		job        = `apiVersion: batch/v1, kind: Job, `
		custom     = `apiVersion: x.io/v1, kind: Part, `
	)
	for manifest, want := range map[string]string{
		deployment + `status: {}`: "0 of 2 available",
		deployment + `status: {observedGeneration: 2, ` + rolledOut + `}`:                             "",
		deployment + `status: {observedGeneration: 1, ` + rolledOut + `}`:                             "Deployment generation is 2, but latest observed generation is 1",
		deployment + `status: {conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]}`:  "0 of 2 available: Progress deadline exceeded",
		deployment + `status: {conditions: [{type: ReplicaFailure, status: "True", message: quota}]}`: "0 of 2 available: quota",

		`apiVersion: apps/v1, kind: StatefulSet, spec: {replicas: 3}, status: {readyReplicas: 1}`: "1 of 3 ready",
		`apiVersion: apps/v1, kind: DaemonSet, status: {desiredNumberScheduled: 4}`:               "0 of 4 available",
		`apiVersion: v1, kind: Pod, status: {phase: Failed, reason: Evicted}`:                     "it has failed: Evicted",
		`apiVersion: v1, kind: ConfigMap, metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`:  "it is being deleted",

		job + `status: {startTime: "2026-01-01T00:00:00Z", active: 1}`:   "it has not completed",
		job + `status: {conditions: [{type: Complete, status: "True"}]}`: "",

		custom + `spec: {}`: "it has no status yet",
		custom + `status: {conditions: [{type: Ready, status: "False", message: no quorum}]}`: "no quorum",
		custom + `status: {conditions: [{type: Ready, status: "False"}]}`:                     "it is not ready",
	} {
		if got := problemOf(parse(t, manifest), strings.HasPrefix(manifest, custom)); got != want {
			t.Errorf("%s: got %q, want %q", manifest, got, want)
		}
	}
}

func TestAPodsTrouble(t *testing.T) {
	for status, want := range map[string]string{
		`conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: no nodes}]`: "Unschedulable: no nodes",
		`initContainerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}}]`:                       "CrashLoopBackOff",
		`containerStatuses: [{state: {waiting: {reason: ContainerCreating}}}, {state: {running: {}}}]`:  "",
	} {
		if got := troubleOf(parse(t, "status: {"+status+"}").Object); got != want {
			t.Errorf("%s: got %q, want %q", status, got, want)
		}
	}
}

// scene is a Health with its clock, and with what an inspection of each child would find.
type scene struct {
	Health
	now      time.Time
	findings map[string]Finding
	writes   []time.Duration
}

var start = time.Unix(1e9, 0)

func (s *scene) run(names ...string) string {
	var children []Child
	for _, name := range names {
		resource, _, _ := strings.Cut(name, "-")
		children = append(children, Child{Address: inventory.Address{Key: keyOf(resource, "", name)}, Kind: "K"})
	}
	s.Renew(children, s.now)
	for _, c := range s.Children() {
		s.Watched(c)
	}
	s.inspect()
	s.Conclude()
	return s.Shown()
}

func (s *scene) inspect() {
	for _, c := range s.Due(s.now) {
		s.Record(c, s.findings[c.Name], s.now)
	}
}

// set changes a child, and lets time pass. It looks only when the Health has asked for that.
func (s *scene) set(name string, found Finding, lasts time.Duration) string {
	s.findings[name] = found
	s.Changed("K "+name, s.now)
	end := s.now.Add(lasts)
	for next := s.now; !next.IsZero() && next.Before(end); {
		var changed bool
		s.now = next
		s.inspect()
		if changed, next = s.Update(s.now); changed {
			s.writes = append(s.writes, s.now.Sub(start))
		}
	}
	s.now = end
	return s.Shown()
}

var down, up = Finding{Problem: "down"}, Finding{}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestReadyFollowsAtOnceAndFlapsLittle(t *testing.T) {
	for _, half := range []time.Duration{50 * time.Millisecond, time.Second} {
		s := &scene{now: start, findings: map[string]Finding{}}
		s.run("web")
		expect(t, s.set("web", down, time.Millisecond), "K web: down")
		expect(t, s.set("web", up, time.Second/2), "")
		for s.now.Sub(start) < time.Minute {
			expect(t, s.set("web", down, half), "K web: down")
			s.set("web", up, half)
		}
		if limit := 2 * (burst + 7); len(s.writes) > limit || half < steadyFor && len(s.writes) > 3 {
			t.Errorf("a change every %v brought writes at %v", half, s.writes)
		}
		expect(t, s.set("web", up, pace+time.Second), "")
	}
}

func TestWhichChildrenCount(t *testing.T) {
	missing := Finding{Problem: "missing", Missing: true}
	s := &scene{now: start, findings: map[string]Finding{"a": down, "b": down, "c": down, "d": down, "e": down}}
	expect(t, s.run("e", "d", "c", "b", "a"), "K a: down; K b: down; K c: down; and 2 more")

	s = &scene{now: start, findings: map[string]Finding{"once": down}}
	s.run("once", "web", "jobs.batch-1")
	expect(t, s.run("web", "jobs.batch-1"), "K once: down") // the run no longer touches it, and it has never been healthy
	expect(t, s.set("once", up, time.Second), "")
	expect(t, s.set("once", down, time.Second), "")
	expect(t, s.set("jobs.batch-1", missing, time.Second), "") // complete, and then removed by its time to live
	expect(t, s.set("web", Finding{Problem: "no answer", Unknown: true}, time.Minute), "")
	expect(t, s.set("web", missing, time.Second), "K web: missing")
}

func keyOf(resource, namespace, name string) inventory.Key {
	return inventory.Key{Resource: schema.ParseGroupResource(resource), Namespace: namespace, Name: name}
}
