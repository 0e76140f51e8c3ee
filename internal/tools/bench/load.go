package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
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

// A race is an operator on its way to making all objects of a trial Ready. It runs only during its turns.
type race struct {
	*trial
	operator *testcluster.Program
	changes  watch.Interface
	ready    map[string]bool
	took     time.Duration // in all its turns
	progress time.Duration // what it had taken when an object last became Ready
}

func (t *trial) enter(ctx context.Context, kind string) *race {
	var list webv1.WebsiteList
	check(t.client.List(ctx, &list, client.Limit(1)))
	from := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}}
	r := &race{trial: t, changes: must(t.client.Watch(ctx, &list, from)), ready: map[string]bool{}}
	r.operator = t.launch(kind)
	check(r.operator.Process.Signal(syscall.SIGSTOP))
	return r
}

func (r *race) isOn() bool { return len(r.ready) < r.objects }

// takeTurn lets the operator run for a second, or until all objects are Ready.
func (r *race) takeTurn() {
	start, end := time.Now(), time.After(time.Second)
	check(r.operator.Process.Signal(syscall.SIGCONT))
	defer func() {
		check(r.operator.Process.Signal(syscall.SIGSTOP))
		r.took += time.Since(start)
	}()
	if r.took-r.progress > 2*time.Minute {
		panic(fmt.Sprintf("only %d objects became Ready", len(r.ready)))
	}
	for r.isOn() {
		select {
		case change := <-r.changes.ResultChan():
			site := change.Object.(*webv1.Website)
			if meta.IsStatusConditionTrue(site.Status.Conditions, "Ready") {
				r.ready[site.Name], r.progress = true, r.took
			}
		case <-end:
			return
		}
	}
}

// runInTurns has a change in the machine's speed fall on all alike. It leaves their operators running.
func runInTurns(ctx context.Context, races ...*race) {
	for slices.ContainsFunc(races, (*race).isOn) {
		check(ctx.Err())
		for _, r := range races {
			if r.isOn() {
				r.takeTurn()
			}
		}
	}
	for _, r := range races {
		r.changes.Stop()
		check(r.operator.Process.Signal(syscall.SIGCONT))
	}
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
		compareAt(ctx, dir, objects)
	}
}

func compareAt(ctx context.Context, dir string, objects int) {
	kinds := []string{"hand-written", "playloop", withChildren}
	var races []*race
	for _, kind := range kinds {
		t := newTrial(ctx, dir, objects, kind)
		defer t.Stop()
		r := t.enter(ctx, kind)
		defer r.operator.Stop(syscall.SIGKILL)
		races = append(races, r)
	}
	runInTurns(ctx, races...)
	for i, r := range races {
		heap, writes := report(ctx, r.operator)
		seconds := r.took.Seconds()
		fmt.Printf(
			"%-13s %8d %9.1f %10.1f %9.1f %8.0f %12.2f\n",
			kinds[i], objects, seconds, float64(objects)/seconds, heap, writes, races[0].took.Seconds()/seconds,
		)
		r.operator.Stop(syscall.SIGKILL)
	}
	if objects == 1000 {
		races[1].restart(ctx)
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
	first := t.enter(ctx, "playloop")
	defer first.operator.Stop(syscall.SIGKILL)
	runInTurns(ctx, first)
	first.operator.Stop(syscall.SIGKILL)
	operator := t.launch("playloop") // it must list them all at once
	defer operator.Stop(syscall.SIGKILL)
	until(ctx, 100*time.Millisecond, func() bool { return runs(operator.Log()) >= t.objects })
	heap, _ := report(ctx, operator)
	fmt.Printf(
		"1,000 objects that each own a Secret of 100 KiB, after a restart: heap %.1f MiB, peak resident %.0f MiB\n",
		heap, procMiB(operator.Process.Pid, "status", "VmHWM:"),
	)
}
