package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
)

var shared = tc.Shared{Options: tc.Options{GarbageCollector: true}}

func TestMain(m *testing.M) {
	if os.Getenv(soakRole) != "" {
		soakOperator()
		return
	}
	if os.Getenv(pruningRole) != "" {
		pruningOperator()
		return
	}
	if os.Getenv(dayTwoRole) != "" {
		dayTwoOperator()
		return
	}
	shared.Main(m)
}

// scene is a namespace, and a project whose role leaves processes behind, waits for a file, and makes a child.
type scene struct {
	*reconcilertest.Cluster
	t           *testing.T
	ns, project string
}

func newScene(t *testing.T) *scene {
	return &scene{reconcilertest.Connect(t, shared.Get(t).Config, nil), t, shared.Get(t).Namespace(t), tc.Folder(t, map[string]string{
		"watches.yaml": "- {group: test.playloop.io, version: v1, kind: Widget, role: r, finalizer: {name: x.io/f, vars: {cleanup: true}}}",
		"roles/r/tasks/main.yml": `
- when: gate is defined
  block:
    - {command: sleep 9001, async: 9999, poll: 0}
    - shell: (setsid sleep 9002 >/dev/null 2>&1 &); (true &); until [ -e {{ gate }} ]; do sleep 0.05; done
- kubernetes.core.k8s:
    kind: ConfigMap
    name: "{{ meta.name }}{{ '-cleaned' if cleanup is defined else '' }}"
    namespace: "{{ meta.namespace }}"
    definition: {data: {by: "{{ lookup('env', 'WHO') }}"}}
`})}
}

func (s *scene) operator(env []string, flags ...string) *tc.Program {
	return shared.Operator(s.t, s.project, s.ns, env, append(flags, "--status=standard")...)
}

// block creates a Widget, and returns once its run is waiting for release.
func (s *scene) block(operator *tc.Program) (widget *unstructured.Unstructured, release func()) {
	gate := filepath.Join(s.project, "gate")
	widget = tc.Widget(s.ns, "w", map[string]any{"gate": gate})
	s.Put(widget)
	s.Eventually(func() error {
		if len(tc.Running(operator.Process.Pid, "sleep 9001")) == 0 || len(tc.Running(operator.Process.Pid, "sleep 9002")) == 0 {
			return errors.New("the run has not got that far")
		}
		return nil
	})
	return widget, func() { tc.Must(s.t, os.WriteFile(gate, nil, 0o600)) }
}

func (s *scene) awaitLog(operator *tc.Program, text string) {
	s.t.Helper()
	s.Eventually(func() error {
		if !strings.Contains(operator.Log(), text) {
			return fmt.Errorf("the log lacks %q", text)
		}
		return nil
	})
}

func (s *scene) awaitEnd(processes []tc.Process) {
	s.t.Helper()
	tc.Equal(s.t, len(processes) > 0, true) // an empty list would pass
	s.Eventually(func() error {
		for _, p := range processes {
			// A keeper whose host was killed is for the machine's init to reap.
			if now, exists := tc.Inspect(p.PID); exists && !now.Zombie {
				return fmt.Errorf("%+v is still there", now)
			}
		}
		return nil
	})
}

func (s *scene) child(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: name}}
}

func TestSIGTERMLetsARunFinishAndStartsNoOther(t *testing.T) {
	s := newScene(t)
	operator := s.operator(nil, "--max-concurrent-reconciles=2", "--max-concurrent-runs=1", "--graceful-shutdown-timeout=3m")
	running, release := s.block(operator)
	waiting := tc.Widget(s.ns, "waiting", nil)
	s.Put(waiting)
	s.Await(waiting, "Ready", metav1.ConditionUnknown)
	started := tc.Tree(operator.Process.Pid)
	tc.Must(t, operator.Process.Signal(syscall.SIGTERM))
	s.awaitLog(operator, "Run interrupted")
	release()
	<-operator.Exited
	tc.Equal(t, operator.ProcessState.ExitCode(), 0)
	s.Await(running, "Ready", metav1.ConditionTrue)
	s.Await(waiting, "Ready", metav1.ConditionUnknown)
	s.awaitEnd(started)
	child := s.child("waiting")
	tc.Contains(t, s.Get(t.Context(), client.ObjectKeyFromObject(child), child), "not found")

	s.operator(nil) // it was only the shutdown that kept that object waiting
	s.Read(child)
}

func TestSIGKILLLeavesNothing(t *testing.T) {
	for _, engine := range []string{"warm", "process"} {
		s, temp := newScene(t), t.TempDir()
		operator := s.operator([]string{"TMPDIR=" + temp}, "--engine="+engine)
		s.block(operator)
		credentials := func() []string { found, _ := filepath.Glob(temp + "/*/*/kubeconfig"); return found }
		tc.Equal(t, len(credentials()), 1)
		started := tc.Tree(operator.Process.Pid)
		operator.Stop(syscall.SIGKILL)
		s.awaitEnd(started)
		if left := credentials(); left != nil {
			t.Errorf("%s left %v", engine, left)
		}
	}
}

func TestALostLeaseEndsRunsWithoutDraining(t *testing.T) {
	s, way := newScene(t), newRelay(t)
	operator := s.operator(way.env, "--leader-elect", "--leader-election-id=lead", "--leader-election-namespace="+s.ns,
		"--leader-elect-lease-duration=9s", "--leader-elect-renew-deadline=6s", "--graceful-shutdown-timeout=-1s")
	s.block(operator)
	started := tc.Tree(operator.Process.Pid)
	way.cut()
	s.awaitEnd(started)
	<-operator.Exited
	tc.Contains(t, operator.Log(), "leader election lost")
}

func TestARunThatLosesTheAPIServerIsMadeGood(t *testing.T) {
	s, way := newScene(t), newRelay(t)
	operator := s.operator(way.env)
	widget, release := s.block(operator)
	way.cut()
	release()
	s.awaitLog(operator, "The status could not be written")
	tc.Contains(t, operator.Log(), "the gateway cannot reach the API server")
	way.restore(t)
	s.Await(widget, "Ready", metav1.ConditionTrue)
	s.Remove(s.child("w"))
	s.Read(s.child("w"))
}

func TestAsPID1WithASmallTemporaryFolder(t *testing.T) {
	s, temp := newScene(t), t.TempDir()
	operator := shared.Get(t).Run(t, s.project, []string{"TMPDIR=" + temp, "WATCH_NAMESPACE=" + s.ns},
		"unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc", "sh", "-c", `mount -t tmpfs -o size=16m none "$TMPDIR" && exec "$@"`, "-",
		shared.Binary(t), "run", "--metrics-bind-address=0", "--health-probe-bind-address=0", "--status=standard")
	widget, release := s.block(operator)
	release()
	s.Await(widget, "Ready", metav1.ConditionTrue)
	tree := tc.Tree(operator.Process.Pid)
	for _, p := range tree {
		if p.Zombie || strings.Contains(p.Command, "sleep") {
			t.Errorf("left: %+v", p)
		}
	}

	filler := fmt.Sprintf("/proc/%d/root%s/filler", tree[1].PID, temp)
	if err := os.WriteFile(filler, make([]byte, 17<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	s.Edit(widget, func() { widget.Object["spec"] = map[string]any{} })
	tc.Contains(t, s.Await(widget, "Ready", metav1.ConditionFalse).Message, "the temporary folder "+temp+" is full or not writable")
	tc.Must(t, os.Remove(filler))
	s.Await(widget, "Ready", metav1.ConditionTrue)
}

func TestATemporaryFolderThatIsNearlyFullIsNamed(t *testing.T) {
	s, temp := newScene(t), t.TempDir()
	// The variable has the warm engine write the module to a file, as the other engine does.
	tasks := fmt.Sprintf(`- {copy: {content: "{{ 'x' * size }}", dest: %s/copied}, environment: {PYTHONUTF8: 1}}`, s.project)
	tc.Must(t, os.WriteFile(s.project+"/roles/r/tasks/main.yml", []byte(tasks), 0o600))
	operator := shared.Get(t).Run(t, s.project, []string{"TMPDIR=" + temp, "WATCH_NAMESPACE=" + s.ns},
		"unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=64m none "$TMPDIR" && exec "$@"`, "-",
		shared.Binary(t), "run", "--metrics-bind-address=0", "--health-probe-bind-address=0", "--status=standard")
	widget := tc.Widget(s.ns, "w", map[string]any{"size": int64(1)})
	s.Put(widget)
	s.Await(widget, "Ready", metav1.ConditionTrue)

	inside := fmt.Sprintf("/proc/%d/root%s", operator.Process.Pid, temp)
	// First the module does not fit. Then the content does not, and the folder has room again when the run ends.
	for _, c := range []struct{ left, size int64 }{{48 << 10, 2}, {4 << 20, 6 << 20}} {
		var disk syscall.Statfs_t
		tc.Must(t, syscall.Statfs(inside, &disk))
		tc.Must(t, os.WriteFile(inside+"/filler", make([]byte, int64(disk.Bavail*uint64(disk.Bsize))-c.left), 0o600))
		s.Edit(widget, func() { widget.Object["spec"] = map[string]any{"size": c.size} })
		message := s.Await(widget, "Ready", metav1.ConditionFalse).Message
		tc.Contains(t, message, "the temporary folder "+temp+" is full", `task "copy"`)
		tc.Must(t, os.Remove(inside+"/filler"))
		s.Await(widget, "Ready", metav1.ConditionTrue)
	}
}

func TestThreeShardsAndAStandby(t *testing.T) {
	s := newScene(t)
	start := func(who, shard string) *tc.Program {
		return s.operator([]string{"WHO=" + who}, "--selector=shard="+shard, "--leader-elect", "--leader-election-id=lead", "--leader-election-namespace="+s.ns,
			"--leader-elect-lease-duration=12s", "--leader-elect-renew-deadline=10s")
	}
	servedBy := func(name, who string) {
		t.Helper()
		s.Eventually(func() error {
			child := s.child(name)
			if s.Read(child); child.Data["by"] != who {
				return fmt.Errorf("%s was last served by %q, want %s", name, child.Data["by"], who)
			}
			return nil
		})
	}
	shards, widgets := map[string]*tc.Program{}, map[string]*unstructured.Unstructured{}
	for _, shard := range []string{"a", "b", "c"} {
		shards[shard], widgets[shard] = start(shard, shard), tc.Widget(s.ns, shard, nil)
		widgets[shard].SetLabels(map[string]string{"shard": shard})
		s.Put(widgets[shard])
		servedBy(shard, shard)
	}
	standby := start("standby", "a")
	s.awaitLog(standby, "to acquire leader lease") // or it would run nothing only because it has not started
	leases := shared.Get(t).Kubectl(t, "get", "leases", "-n", s.ns, "-o", "name")
	tc.Equal(t, strings.Count(leases, "/lead-"), 3)
	tc.Contains(t, leases, "lead-ed2e2080") // replicas of all releases must agree on the name for shard=a

	s.Await(widgets["b"], "Ready", metav1.ConditionTrue)
	s.Edit(widgets["b"], func() { widgets["b"].SetLabels(map[string]string{"shard": "c"}) })
	servedBy("b", "c")
	s.Remove(s.child("b"))
	servedBy("b", "c")
	s.Remove(s.child("a")) // work that the standby would take too
	servedBy("a", "a")
	tc.Equal(t, strings.Count(standby.Log(), "Run started"), 0)

	shards["a"].Stop(syscall.SIGKILL)
	servedBy("a", "standby")
	tc.Contains(t, standby.Log(), "Run started")
	s.Remove(widgets["b"])
	servedBy("b-cleaned", "c")
	tc.Equal(t, strings.Count(shards["b"].Log(), "Run started"), 1)
}
