package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/testing/testcluster"
)

// A subject is a project for the ansible-operator binary, and one object of it.
type subject struct {
	name, dir string
	crds, env []string
	object    func(namespace string) *unstructured.Unstructured
	// secrets are there before the object is.
	secrets      []string
	waitsForPods bool
	// edit is a merge patch, with %d for a number that is new each time.
	edit string
	// starts is how often each operator is started, and edits how many follow each start.
	starts, edits int
}

// subjects are the small role, and the roles of ansible/awx-operator if AWX names a clone. PROJECT picks one.
func subjects() []subject {
	all := []subject{{
		name: "small", dir: workload, edit: `{"spec": {"banner": "banner %d"}}`, starts: 3, edits: 20,
		object: func(namespace string) *unstructured.Unstructured {
			return testcluster.Widget(namespace, "one", map[string]any{"banner": "first"})
		},
	}}
	if dir := os.Getenv("AWX"); dir != "" {
		all = append(all, subject{
			name: "awx", dir: dir, crds: []string{filepath.Join(dir, "config/crd/bases")}, starts: 1, edits: 6,
			edit: `{"spec": {"extra_settings": [{"setting": "A_NUMBER", "value": %d}]}}`,
			env: []string{
				"OPERATOR_VERSION=" + awxVersion, "DEFAULT_AWX_VERSION=" + awxVersion,
				"ANSIBLE_ALLOW_BROKEN_CONDITIONALS=true", // its roles are older than ansible-core 2.19
			},
			object: newAWX, waitsForPods: true,
			secrets: []string{"one-receptor-ca", "one-receptor-work-signing"}, // to make their keys takes a random time
		})
	}
	only := os.Getenv("PROJECT")
	all = slices.DeleteFunc(all, func(s subject) bool { return only != "" && s.name != only })
	if len(all) == 0 {
		panic("PROJECT must be small, or awx along with AWX")
	}
	return all
}

// newAWX switches on what it must for no template to be empty, on which the roles fail since ansible-core 2.19.
func newAWX(namespace string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "awx.ansible.com/v1beta1", "kind": "AWX",
		"metadata": map[string]any{"namespace": namespace, "name": "one", "labels": map[string]any{"team": "a"}},
		"spec": map[string]any{
			"additional_labels": []any{"team"}, "termination_grace_period_seconds": int64(30), "no_log": false,
			"projects_persistence": true, "ingress_type": "ingress",
			"extra_settings_files": map[string]any{
				"configmaps": []any{map[string]any{"name": "settings", "key": "more.py"}},
			},
			"ingress_hosts": []any{map[string]any{"hostname": "one.invalid"}},
		},
	}}
}

// A rival is one way to run the warm engine, and what was measured of it.
type rival struct {
	name, binary string
	env          []string

	startCPU, editCPU, idleMiB []float64
}

// life is one start of a rival, in a namespace of its own.
type life struct {
	*rival
	program *testcluster.Program
	object  *unstructured.Unstructured
	cpu     float64 // as last read
	logged  int     // the length of the log before the last edit
}

// takeTurns measures all rivals on one subject, and prints that. They take turns, so that a change in the machine's
// load falls on all alike.
func takeTurns(ctx context.Context, dir string, s subject, rivals []*rival) {
	cluster := must(testcluster.Start(testcluster.Options{CRDs: s.crds}))
	defer cluster.Stop()
	t := turns{dir: dir, subject: s, cluster: cluster, client: must(client.New(cluster.Config, client.Options{}))}
	t.kubelet = startKubelet(ctx, t.client)
	defer t.kubelet.server.Close()
	defer printRatios(s, rivals) // also after Ctrl-C, with what there is
	for range s.starts {
		t.live(ctx, rivals)
	}
}

type turns struct {
	subject
	dir     string
	cluster *testcluster.Cluster
	client  client.Client
	kubelet kubelet
}

func (t turns) live(ctx context.Context, rivals []*rival) {
	lives := make([]*life, len(rivals))
	defer func() {
		for _, l := range lives {
			if l != nil {
				l.program.Stop(syscall.SIGTERM)
			}
		}
	}()
	onEachCore(ctx, len(lives), func(i int) {
		lives[i] = t.start(ctx, rivals[i])
		t.await(ctx, lives[i])
		rivals[i].startCPU = append(rivals[i].startCPU, lives[i].spent())
	})
	for round := range t.edits {
		onEachCore(ctx, len(lives), func(i int) { t.timeEdit(ctx, lives[i], round) })
	}
}

// onEachCore keeps the cores busy with the steps. It passes on a panic, so that deferred calls stop what was started.
func onEachCore(ctx context.Context, steps int, step func(int)) {
	failures := make([]any, steps)
	workqueue.ParallelizeUntil(ctx, runtime.NumCPU(), steps, func(i int) {
		defer func() { failures[i] = recover() }()
		step(i)
	})
	for _, failure := range failures {
		if failure != nil {
			panic(failure)
		}
	}
	check(ctx.Err())
}

func (t turns) timeEdit(ctx context.Context, l *life, round int) {
	l.spent() // what an idle operator has used is not the edit's
	l.logged = len(l.program.Log())
	check(t.client.Patch(ctx, l.object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, t.edit, round))))
	t.await(ctx, l)
	l.editCPU = append(l.editCPU, l.spent())
	l.idleMiB = append(l.idleMiB, treeMiB(l.program.Process.Pid))
}

func (t turns) start(ctx context.Context, r *rival) *life {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-"}}
	check(t.client.Create(ctx, namespace))
	for _, name := range t.secrets {
		check(t.client.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: name},
			Type:       corev1.SecretTypeTLS, StringData: map[string]string{"tls.crt": "none", "tls.key": "none"},
		}))
	}
	l := &life{rival: r, object: t.object(namespace.Name)}
	check(t.client.Create(ctx, l.object))
	env := slices.Concat(t.env, r.env, []string{
		"KUBECONFIG=" + t.cluster.Kubeconfig, "WATCH_NAMESPACE=" + namespace.Name,
		"ANSIBLE_GATHERING=explicit", "TMPDIR=" + t.dir,
	})
	l.program = must(testcluster.Launch(t.dir, t.subject.dir, env, r.binary, "run", "--engine=warm",
		"--reconcile-period=0s", "--metrics-bind-address=0", "--health-probe-bind-address=0"))
	return l
}

// await returns once one more run has succeeded. It goes by the log, as the CRD of AWX keeps no observedGeneration.
func (t turns) await(ctx context.Context, l *life) {
	var log string
	hasExited := false
	until(ctx, 100*time.Millisecond, func() bool {
		if t.waitsForPods {
			t.kubelet.runWorkloads(ctx, l.object.GetNamespace())
		}
		_, isAlive := testcluster.Inspect(l.program.Process.Pid)
		log, hasExited = l.program.Log()[l.logged:], !isAlive
		return hasExited || strings.Contains(log, `"Run ended"`)
	})
	if hasExited || !strings.Contains(log, `"outcome":"Succeeded"`) {
		panic(fmt.Sprintf("%s has failed:\n%s", l.name, log[max(0, len(log)-3000):]))
	}
}

// spent returns the CPU seconds since it was last called.
func (l *life) spent() float64 {
	before := l.cpu
	l.cpu = cpuSeconds(l.program.Process.Pid)
	return l.cpu - before
}

// typical is the mean of the middle half. A median would be as coarse as a clock tick, a twentieth of a small edit.
func typical(values []float64) float64 {
	slices.Sort(values)
	middle := values[len(values)/4 : len(values)-len(values)/4]
	var sum float64
	for _, value := range middle {
		sum += value
	}
	return sum / float64(len(middle))
}

// printRatios shows the first rival's figures, and those of each other one beside them.
func printRatios(s subject, rivals []*rival) {
	fmt.Printf("\n%-18s %16s %16s %16s\n", s.name, "start: CPU (s)", "edit: CPU (s)", "idle MiB")
	base := rivals[0]
	for _, r := range rivals {
		start, edit, idle := typical(r.startCPU), typical(r.editCPU), typical(r.idleMiB)
		fmt.Printf("%-18s %9.2f %5.2fx %9.3f %5.2fx %9.1f %5.2fx\n", r.name,
			start, start/typical(base.startCPU), edit, edit/typical(base.editCPU), idle, idle/typical(base.idleMiB))
	}
}
