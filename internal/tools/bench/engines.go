package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/testing/testcluster"
)

const (
	workload = "internal/tools/bench/workload"
	rounds   = 5
)

type figures struct {
	seconds, cpu          []float64
	perSecond, idle, peak float64
}

// contender is an operator with a namespace of its own.
type contender struct {
	figures
	name    string
	client  client.Client
	program *testcluster.Program
	changes watch.Interface
}

func compareEngines(ctx context.Context, dir, other string) {
	binary := must(testcluster.Build(testcluster.DropIn, dir))
	cluster := must(testcluster.Start(testcluster.Options{}))
	defer cluster.Stop()
	c := must(client.NewWithWatch(cluster.Config, client.Options{}))
	env := []string{"KUBECONFIG=" + cluster.Kubeconfig, "ANSIBLE_GATHERING=explicit", "TMPDIR=" + dir}
	commands := [][]string{{"process", binary, "run", "--engine=process"}, {"warm", binary, "run", "--engine=warm"}}
	if other != "" {
		commands = append(commands, []string{"other", must(filepath.Abs(other)), "run"})
	}
	var contenders []*contender
	for _, command := range commands {
		each := enter(ctx, c, dir, env, command[0], command[1:])
		defer each.program.Stop(syscall.SIGTERM)
		contenders = append(contenders, each)
	}

	// They take turns, so that a change in the machine's load falls on all alike.
	var bare figures
	check(c.Create(ctx, testcluster.Widget("default", "one", nil)))
	playBare(dir, env, "first", &figures{})
	for round := range rounds {
		fmt.Printf("round %d of %d\n", round+1, rounds)
		banner := fmt.Sprint("banner ", round)
		playBare(dir, env, banner, &bare)
		for _, each := range contenders {
			each.timeEdit(ctx, banner)
		}
	}
	fmt.Printf("\n%-8s %10s %10s %10s %9s %9s\n", "", "edit (s)", "CPU (s)", "objects/s", "idle MiB", "peak MiB")
	fmt.Printf("%-8s %10.3f %10.3f\n", "bare", median(bare.seconds), median(bare.cpu))
	for _, each := range contenders {
		each.burst(ctx, map[bool]int{true: 100, false: 6}[each.name == "warm"])
		fmt.Printf(
			"%-8s %10.3f %10.3f %10.2f %9.0f %9.0f\n",
			each.name, median(each.seconds), median(each.cpu), each.perSecond, each.idle, each.peak,
		)
	}
	process, warm := contenders[0], contenders[1]
	fmt.Printf(
		"\nprocess against bare: %+.0f%% time\nwarm against process: %.1f times faster, %.1f times less CPU, %.1f times the objects a second\n",
		100*(median(process.seconds)/median(bare.seconds)-1),
		median(process.seconds)/median(warm.seconds),
		median(process.cpu)/median(warm.cpu),
		warm.perSecond/process.perSecond,
	)

	for _, each := range contenders {
		if each != warm { // or they would share its pages, and so lower its figure
			each.program.Stop(syscall.SIGTERM)
		}
	}
	warm.endure(ctx)
}

func enter(ctx context.Context, c client.WithWatch, dir string, env []string, name string, args []string) *contender {
	check(c.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	all := &unstructured.UnstructuredList{}
	all.SetGroupVersionKind(testcluster.Object("WidgetList", "", "", nil).GroupVersionKind())
	args = append(args, "--max-concurrent-reconciles=2", "--metrics-bind-address=0", "--health-probe-bind-address=0")
	// Each gets its own copy of the binary, so that none shares its pages with another.
	own := filepath.Join(dir, name)
	check(os.WriteFile(own, must(os.ReadFile(args[0])), 0o700))
	each := &contender{
		name:   name,
		client: client.NewNamespacedClient(c, name),
		changes: must(
			c.Watch(ctx, all, client.InNamespace(name), &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}),
		),
		program: must(
			testcluster.Launch(dir, workload, append(env, "WATCH_NAMESPACE="+name), append([]string{own}, args[1:]...)...),
		),
	}
	check(each.client.Create(ctx, testcluster.Widget(name, "one", map[string]any{"banner": "first"})))
	each.await("first", 1)
	return each
}

// await returns once that many objects show the banner and have succeeded.
func (c *contender) await(banner string, count int) {
	done := map[string]bool{}
	for len(done) < count {
		select {
		case <-c.program.Exited:
			panic(c.program.Log())
		case <-time.After(5 * time.Minute):
			panic("no progress:\n" + c.program.Log())
		case change := <-c.changes.ResultChan():
			obj := change.Object.(*unstructured.Unstructured)
			shown, _, _ := unstructured.NestedString(obj.Object, "status", "shown")
			conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
			for _, condition := range conditions {
				if fields := condition.(map[string]any); shown == banner && fields["type"] == "Successful" &&
					fields["status"] == "True" {
					done[obj.GetName()] = true
				}
			}
		}
	}
}

func (c *contender) edit(ctx context.Context, name, banner string) {
	check(
		c.client.Patch(
			ctx,
			testcluster.Widget(c.name, name, nil),
			client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"banner":%q}}`, banner)),
		),
	)
}

// settle waits until the operator has been idle for a second, so that a second run for one change is counted.
func (c *contender) settle(ctx context.Context) (cpu float64) {
	cpu = -1
	until(ctx, time.Second, func() bool {
		before := cpu
		cpu = cpuSeconds(c.program.Process.Pid)
		return cpu-before < 0.03
	})
	return cpu
}

func (c *contender) timeEdit(ctx context.Context, banner string) {
	cpu, start := c.settle(ctx), time.Now()
	c.edit(ctx, "one", banner)
	c.await(banner, 1)
	c.seconds = append(c.seconds, time.Since(start).Seconds())
	c.cpu = append(c.cpu, c.settle(ctx)-cpu)
}

func (c *contender) burst(ctx context.Context, objects int) {
	c.idle = treeMiB(c.program.Process.Pid)
	sampling, stop := context.WithCancel(ctx)
	peak := make(chan float64)
	go func() {
		var most float64
		for ; sampling.Err() == nil; <-time.After(250 * time.Millisecond) {
			most = max(most, treeMiB(c.program.Process.Pid))
		}
		peak <- most
	}()
	start := time.Now()
	for i := range objects {
		check(c.client.Create(ctx, testcluster.Widget(c.name, fmt.Sprint("w", i), map[string]any{"banner": "burst"})))
	}
	c.await("burst", objects)
	c.perSecond = float64(objects) / time.Since(start).Seconds()
	stop()
	c.peak = <-peak
	c.settle(ctx)
}

// endure edits the 100 objects of the burst ten times each.
func (c *contender) endure(ctx context.Context) {
	fmt.Printf("idle MiB of %s, every 100 runs: %.0f", c.name, treeMiB(c.program.Process.Pid))
	for round := range 10 {
		banner := fmt.Sprint("again ", round)
		for i := range 100 {
			c.edit(ctx, fmt.Sprint("w", i), banner)
		}
		c.await(banner, 100)
		fmt.Printf(" %.0f", treeMiB(c.program.Process.Pid))
	}
	fmt.Println()
}

// playBare runs the same role with no operator, straight against the API server.
func playBare(dir string, env []string, banner string, into *figures) {
	start := time.Now()
	env = append(env, "ANSIBLE_COLLECTIONS_PATH="+must(filepath.Abs("runner/ansible/python/bundled")))
	play := must(testcluster.Launch(dir, workload, env, "ansible-playbook", "bare.yml",
		fmt.Sprintf(`--extra-vars={"banner": %q, "ansible_operator_meta": {"name": "one", "namespace": "default"}}`, banner)))
	<-play.Exited
	if !play.ProcessState.Success() {
		panic(play.Log())
	}
	into.seconds = append(into.seconds, time.Since(start).Seconds())
	into.cpu = append(into.cpu, (play.ProcessState.UserTime() + play.ProcessState.SystemTime()).Seconds())
}
