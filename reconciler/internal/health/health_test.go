package health

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/playloop-io/playloop/reconciler/internal/finished"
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

		`apiVersion: apps/v1, kind: StatefulSet, spec: {replicas: 3}, status: {readyReplicas: 1}`:                               "1 of 3 ready",
		`apiVersion: apps/v1, kind: DaemonSet, status: {desiredNumberScheduled: 4}`:                                             "0 of 4 available",
		`apiVersion: v1, kind: Pod, status: {phase: Failed, reason: Evicted}`:                                                   "it has failed: Evicted",
		`apiVersion: v1, kind: Pod, spec: {restartPolicy: Always}, status: {phase: Succeeded}`:                                  "it has stopped",
		`apiVersion: v1, kind: Pod, spec: {restartPolicy: Never}, status: {phase: Succeeded}`:                                   "",
		`apiVersion: v1, kind: PersistentVolume, status: {phase: Failed}`:                                                       "it has failed",
		`apiVersion: v1, kind: Service, spec: {type: LoadBalancer, clusterIP: a}`:                                               "its load balancer has no address",
		`apiVersion: v1, kind: Service, spec: {type: LoadBalancer, clusterIP: a}, status: {loadBalancer: {ingress: [{ip: b}]}}`: "",

		`apiVersion: apps/v1, kind: StatefulSet, spec: {replicas: 1, minReadySeconds: 9}, status: {replicas: 1, readyReplicas: 1, currentReplicas: 1}`: "0 of 1 available",
		`apiVersion: apps/v1, kind: Deployment, spec: {replicas: 1, paused: true}, status: {replicas: 2, availableReplicas: 1}`:                        "its roll-out is paused with a Pod that is not available",
		job + `metadata: {labels: {kueue.x-k8s.io/queue-name: q}}, spec: {suspend: true}`:                                                              "it has not completed",
		job + `status: {conditions: [{type: FailureTarget, status: "True", reason: DeadlineExceeded}]}`:                                                "it has failed: DeadlineExceeded",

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

func TestCustomResources(t *testing.T) {
	const (
		behind     = "its controller has not reported on generation 2 yet"
		part       = `apiVersion: x.io/v1, kind: Part, `
		running    = `{type: Running, status: "True", reason: Running}`
		notFailing = `{type: Failure, status: "False"}`
	)
	conditions := func(all ...string) string { return part + `status: {conditions: [` + strings.Join(all, ", ") + `]}` }
	for name, c := range map[string]struct{ manifest, want string }{
		"cert-manager, before it has seen an edit": {conditions(`{type: Ready, status: "True", observedGeneration: 1}`), behind},
		"cert-manager, afterwards": {
			conditions(`{type: Ready, status: "True", observedGeneration: 2}`, `{type: Issuing, status: "False", observedGeneration: 1}`), "",
		},
		"Ansible, failed":                      {conditions(`{type: Failure, status: "True", message: no disk}`), "Failure is True: no disk"},
		"Ansible, in its first run":            {conditions(running), "its first run has not ended"},
		"Ansible, in a resync":                 {conditions(running, notFailing, `{type: Successful, status: "False", reason: Successful}`), ""},
		"Ansible, healthy":                     {conditions(`{type: Running, status: "True", reason: Successful}`, notFailing, `{type: Successful, status: "True"}`), ""},
		"Playloop, pending":                    {conditions(running, notFailing, `{type: Successful, status: "False", observedGeneration: 2}`), "Successful is False"},
		"Playloop, before it has seen an edit": {conditions(`{type: Successful, status: "True", observedGeneration: 1}`), behind},
		"Playloop, in the run of an edit": {
			conditions(running, `{type: Successful, status: "False", reason: Successful, observedGeneration: 2}`), "Successful is False: Successful",
		},
		"an APIService or a Prometheus": {conditions(`{type: Available, status: "False", reason: MissingEndpoints}`), "Available is False: MissingEndpoints"},
		"a Gateway":                     {conditions(`{type: Accepted, status: "True"}`, `{type: Programmed, status: Unknown}`), "Programmed is Unknown"},
		"an HTTPRoute": {
			part + `status: {parents: [{conditions: [{type: ResolvedRefs, status: "False", reason: BackendNotFound}]}]}`,
			"ResolvedRefs is False: BackendNotFound",
		},
		"Ready outweighs a lesser condition": {conditions(`{type: Ready, status: "True"}`, `{type: Degraded, status: "True"}`), ""},
		"which counts without it":            {conditions(`{type: Degraded, status: "True"}`), "Degraded is True"},
		"Argo Rollouts, healthy":             {part + `status: {observedGeneration: "2", phase: Healthy}`, ""},
		"Argo Rollouts, behind":              {part + `status: {observedGeneration: "1", phase: Healthy}`, behind},
		"a phase":                            {part + `status: {phase: Failed, message: no bucket}`, "its phase is Failed: no bucket"},
		"conditions of another shape":        {part + `status: {conditions: {ready: true}}`, ""},
		"Flux, suspended":                    {part + `spec: {suspend: true}, status: {observedGeneration: -1}`, ""},
		"Flux, an OCI repository":            {`apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, spec: {type: oci}`, ""},
		"Flux, another repository":           {`apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository`, "it has no status yet"},
		"Istio":                              {`apiVersion: networking.istio.io/v1, kind: VirtualService`, ""},
		"a ServiceMonitor":                   {`apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor`, ""},
	} {
		if got := problemOf(parse(t, "metadata: {generation: 2}, "+c.manifest), true); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	// Without a status subresource, the write of a status makes the next generation.
	expect(t, problemOf(parse(t, part+`metadata: {generation: 2}, status: {observedGeneration: 1}`), false), "")
}

func TestThePodThatHoldsAWorkloadBack(t *testing.T) {
	const (
		ready    = `{phase: Running, conditions: [{type: Ready, status: "True"}]}`
		evicted  = `{phase: Failed}`
		starting = `{phase: Pending, containerStatuses: [{state: {waiting: {reason: ContainerCreating}}}]}`
		killed   = `{phase: Running, containerStatuses: [{name: c, state: {terminated: {reason: OOMKilled, exitCode: 137}}}]}`
		crashing = `{phase: Running, containerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}}]}`
	)
	for want, statuses := range map[string][]string{
		"":                         {ready, evicted},
		"Pod 1: ContainerCreating": {ready, starting},
		"Pod 1: CrashLoopBackOff":  {starting, crashing},
		"Pod 0: OOMKilled: container c exited with 137": {killed},
	} {
		var pods []unstructured.Unstructured
		for i, status := range statuses {
			pods = append(pods, *parse(t, fmt.Sprintf(`metadata: {name: "%d"}, status: %s`, i, status)))
		}
		expect(t, troubleAmong(pods), want)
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

func (s *scene) run(names ...string) string { return s.runAs(Run{}, names...) }

func (s *scene) runAs(run Run, names ...string) string {
	for _, name := range names {
		resource, _, _ := strings.Cut(name, "-")
		at := inventory.Address{Key: keyOf(resource, "", name), Version: "v1"}
		run.Children = append(run.Children, Child{Address: at, Kind: "K", Helm: resource == "helm"})
	}
	s.Renew(run, s.now)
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

var (
	down, up = Finding{Problem: "down", Existed: true}, Finding{Existed: true}
	missing  = Finding{Problem: "missing", Gone: true}
)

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
	s := &scene{now: start, findings: map[string]Finding{"a": down, "b": down, "c": down, "d": down, "e": down}}
	expect(t, s.run("e", "d", "c", "b", "a"), "K a: down; K b: down; K c: down; and 2 more")

	s = &scene{now: start, findings: map[string]Finding{"once": down, "helm": up, "web": up}}
	s.run("once", "helm", "web")
	expect(t, s.run("web"), "K once: down") // the run no longer touches it
	expect(t, s.set("once", up, time.Second), "")
	expect(t, s.set("once", down, time.Second), "K once: down")
	expect(t, s.runAs(Run{Edited: true}, "web"), "")
	expect(t, s.set("helm", missing, time.Second), "K helm: missing")
	expect(t, s.runAs(Run{Dropped: []inventory.Key{keyOf("helm", "", "helm")}}, "web"), "")
	expect(t, s.set("web", Finding{Problem: "no answer", Unknown: true}, time.Minute), "")
	expect(t, s.set("web", missing, time.Second), "K web: missing")
	expect(t, s.run(), "")
}

func TestAJobThatIsGone(t *testing.T) {
	const job, failed = "jobs.batch-1", "K jobs.batch-1: it has failed, and is gone: Why (to go on, ask for a run)"
	seenToEnd := func(outcome *finished.Outcome) Finding {
		return Finding{Problem: "missing", Gone: true, Existed: true, Outcome: outcome}
	}
	for want, finding := range map[string]Finding{
		"":                        seenToEnd(&finished.Outcome{}),
		failed:                    seenToEnd(&finished.Outcome{Failed: true, Reason: "Why"}),
		"K jobs.batch-1: missing": seenToEnd(nil),
	} {
		s := &scene{now: start, findings: map[string]Finding{job: finding}}
		expect(t, s.run(job), want)
	}
	s := &scene{now: start, findings: map[string]Finding{job: missing}}
	expect(t, s.run(job), "") // nobody has seen it at all
}

// restarted returns a scene that knows only what s would have stored.
func (s *scene) restarted(t *testing.T) *scene {
	obj := &unstructured.Unstructured{}
	obj.SetName("w")
	obj.SetAnnotations(map[string]string{Annotation: s.ToRecord(Stamp{Name: "w"}, "").String()})
	record, found := RecordOn(obj)
	if !found {
		t.Fatal("there is no record in", obj)
	}
	next := &scene{now: s.now, findings: s.findings}
	next.Recall(record, inventory.Owner{}, s.now)
	return next
}

func TestAChildThatARestoreBringsBackLateCounts(t *testing.T) {
	s := &scene{now: start, findings: map[string]Finding{"once": down}}
	s.run("once")
	s.findings["once"] = missing
	s = s.restarted(t)
	expect(t, s.run(), "")
	expect(t, s.set("once", down, time.Second), "K once: down")
}

func TestARecordThatIsTooLongKeepsWhatNoRunNames(t *testing.T) {
	s := &scene{now: start, findings: map[string]Finding{"zz": down}}
	var names []string
	for i := range maxRecorded {
		names = append(names, fmt.Sprint("web-", i))
	}
	s.run("zz")
	s.run(names...)
	s = s.restarted(t)
	expect(t, fmt.Sprint(len(s.Children())), fmt.Sprint(maxRecorded))
	expect(t, s.run(), "K zz: down")
}

func TestARecordIsNotTrusted(t *testing.T) {
	const sound = `{"name": "w", "children": [{"apiVersion": "apps/v1", "kind": "K", "resource": "ks", "namespace": "ns", "name": "x"}]}`
	count := func(old, forged string) string {
		obj := &unstructured.Unstructured{}
		obj.SetName("w")
		obj.SetAnnotations(map[string]string{Annotation: strings.Replace(sound, old, forged, 1)})
		record, _ := RecordOn(obj)
		return fmt.Sprint(len(record.Children))
	}
	expect(t, count("", ""), "1")
	for _, change := range [][2]string{
		{`"w"`, `"original"`}, {"{", ""}, {"apps/v1", "../v1"}, {`"ks"`, `"pods/x/log"`}, {`"ns"`, `".."`}, {`"x"`, `"x/proxy"`}, {`"x"`, `""`},
	} {
		expect(t, count(change[0], change[1]), "0")
	}
}

func keyOf(resource, namespace, name string) inventory.Key {
	return inventory.Key{Resource: schema.ParseGroupResource(resource), Namespace: namespace, Name: name}
}
