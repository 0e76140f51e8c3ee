package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	webv1 "github.com/playloop-io/playloop/examples/website/api/v1"
	"github.com/playloop-io/playloop/internal/testing/testcluster"
)

// trial is a fresh cluster that holds new Websites.
type trial struct {
	*testcluster.Cluster
	client  client.WithWatch
	dir     string
	objects int
}

func newTrial(ctx context.Context, dir string, objects int, content string) *trial {
	cluster, scheme := must(
		testcluster.Start(testcluster.Options{CRDs: []string{"examples/website/config/crd.yaml"}}),
	), runtime.NewScheme()
	check(webv1.AddToScheme(scheme))
	t := &trial{cluster, must(client.NewWithWatch(cluster.Config, client.Options{Scheme: scheme})), dir, objects}
	var creators sync.WaitGroup
	for first := range 4 {
		creators.Go(func() {
			for i := first; i < objects && t.create(ctx, fmt.Sprint("w", i), content) == nil; i += 4 { //nolint:revive // toReady notices a failure
			}
		})
	}
	creators.Wait()
	return t
}

func (t *trial) create(ctx context.Context, name, content string) error {
	return t.client.Create(
		ctx,
		&webv1.Website{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
			Spec:       webv1.WebsiteSpec{Content: content},
		},
	)
}

func (t *trial) launch(kind string) *testcluster.Program {
	return must(
		testcluster.Launch(
			t.dir, ".", []string{"KUBECONFIG=" + t.Kubeconfig, "TMPDIR=" + t.dir}, must(os.Executable()), "operator", kind,
		),
	)
}

// toReady starts an operator, and returns it with the time until all objects were Ready.
func (t *trial) toReady(ctx context.Context, kind string) (*testcluster.Program, float64) {
	var list webv1.WebsiteList
	check(t.client.List(ctx, &list, client.Limit(1)))
	changes := must(
		t.client.Watch(ctx, &list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}}),
	)
	defer changes.Stop()
	start, operator, ready := time.Now(), t.launch(kind), map[string]bool{}
	for len(ready) < t.objects {
		select {
		case change := <-changes.ResultChan():
			if site := change.Object.(*webv1.Website); meta.IsStatusConditionTrue(site.Status.Conditions, "Ready") {
				ready[site.Name] = true
			}
		case <-time.After(2 * time.Minute):
			operator.Stop(syscall.SIGKILL)
			panic(fmt.Sprintf("only %d objects became Ready", len(ready)))
		}
	}
	return operator, time.Since(start).Seconds()
}

func report(ctx context.Context, operator *testcluster.Program) (heapMiB, writes float64) {
	from := len(operator.Log())
	check(operator.Process.Signal(syscall.SIGUSR1))
	until(ctx, 100*time.Millisecond, func() bool { return strings.Contains(operator.Log()[from:], "report ") })
	_, line, _ := strings.Cut(operator.Log()[from:], "report ")
	fields := strings.Fields(line)
	return must(strconv.ParseFloat(fields[0], 64)), must(strconv.ParseFloat(fields[1], 64))
}

func runs(log string) int { return strings.Count(log, "run ") }

func compareLoad(ctx context.Context, dir string) {
	fmt.Printf(
		"%-13s %8s %9s %10s %9s %8s %12s\n", "", "objects", "seconds", "objects/s", "heap MiB", "writes", "against hand",
	)
	for _, objects := range []int{1000, 10000} {
		var byHand float64
		for _, kind := range []string{"hand-written", "playloop", withChildren} {
			func() {
				t := newTrial(ctx, dir, objects, kind)
				defer t.Stop()
				operator, seconds := t.toReady(ctx, kind)
				defer operator.Stop(syscall.SIGKILL)
				heap, writes := report(ctx, operator)
				byHand = cmp.Or(byHand, seconds)
				fmt.Printf(
					"%-13s %8d %9.1f %10.1f %9.1f %8.0f %12.2f\n",
					kind, objects, seconds, float64(objects)/seconds, heap, writes, byHand/seconds,
				)
				operator.Stop(syscall.SIGKILL)
				if kind == "playloop" && objects == 1000 {
					t.restart(ctx)
				}
			}()
		}
	}
}

// restart creates an object while the settled ones are revisited.
func (t *trial) restart(ctx context.Context) {
	operator := t.launch("playloop")
	defer operator.Stop(syscall.SIGKILL)
	until(ctx, time.Millisecond, func() bool { return runs(operator.Log()) >= 100 })
	check(t.create(ctx, "newcomer", "hello"))
	before := runs(operator.Log())
	until(ctx, 100*time.Millisecond, func() bool { return runs(operator.Log()) > t.objects })
	ahead, _, _ := strings.Cut(operator.Log(), "run newcomer")
	_, writes := report(ctx, operator)
	fmt.Printf(
		"  after a restart: a new object waited for %d runs on %d workers; %.0f writes in all, of which its own are 5\n",
		max(runs(ahead)-before, 0), loadWorkers, writes,
	)
}

func measureWatchMemory(ctx context.Context, dir string) {
	t := newTrial(ctx, dir, 1000, "secret")
	defer t.Stop()
	first, _ := t.toReady(ctx, "playloop")
	first.Stop(syscall.SIGKILL)
	operator := t.launch("playloop") // it must list them all at once
	defer operator.Stop(syscall.SIGKILL)
	until(ctx, 100*time.Millisecond, func() bool { return runs(operator.Log()) >= t.objects })
	heap, _ := report(ctx, operator)
	fmt.Printf(
		"1,000 objects that each own a Secret of 100 KiB, after a restart: heap %.1f MiB, peak resident %.0f MiB\n",
		heap, procMiB(operator.Process.Pid, "status", "VmHWM:"),
	)
}
