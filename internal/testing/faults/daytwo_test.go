package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner"
)

// With dayTwoRole set to a namespace, the test binary is an operator of the revision in dayTwoRevision.
// Without a revision, its objects run once.
const dayTwoRole, dayTwoRevision = "DAY_TWO_NAMESPACE", "DAY_TWO_REVISION"

const maxUnready = 2

func dayTwoOperator() {
	ctrl.SetLogger(zap.New())
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Metrics: server.Options{BindAddress: "0"}, Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{os.Getenv(dayTwoRole): {}}},
	})
	if err != nil {
		panic(err)
	}
	revision := os.Getenv(dayTwoRevision)
	opts := reconciler.Options{
		Workers:  4,
		Backoff:  func() backoff.BackOff { return backoff.NewConstantBackOff(20 * time.Millisecond) },
		Rollout:  reconciler.Rollout{Revision: revision, MaxUnready: maxUnready},
		Triggers: reconciler.Triggers{Once: revision == ""},
	}
	// Each run adds a byte to a file of its revision and its object.
	work := runner.Func(func(_ context.Context, req runner.Request) (runner.Result, error) {
		name := req.Object.GetName()
		file, err := os.OpenFile(revision+"@"+name, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		if err != nil {
			return runner.Result{}, err
		}
		defer file.Close()
		_, err = file.WriteString(".")
		switch {
		case strings.HasPrefix(revision, "bad"), name == "broken":
			err = errors.New("it fails")
		case strings.HasSuffix(name, "0") && revision == "":
			err = reconcile.TerminalError(errors.New("it fails for good"))
		}
		return runner.Result{Status: map[string]any{"location": name}}, err
	})
	if err := reconciler.Register(mgr, tc.Widget("", "", nil), work, opts); err != nil {
		panic(err)
	}
	panic(mgr.Start(context.Background()))
}

type dayTwo struct {
	*scene
	dir     string
	choices *rand.Rand
}

func newDayTwo(t *testing.T) dayTwo {
	return dayTwo{newScene(t), t.TempDir(), rand.New(rand.NewPCG(3, 4))}
}

func (d dayTwo) start(revision string) *tc.Program {
	self, err := os.Executable()
	tc.Must(d.t, err)
	return shared.Get(d.t).Run(d.t, d.dir, []string{dayTwoRole + "=" + d.ns, dayTwoRevision + "=" + revision}, self)
}

// killInMidRun starts an operator, and kills it after up to so many beginnings and ends of runs.
func (d dayTwo) killInMidRun(revision string, most int) {
	operator, steps := d.start(revision), 1+d.choices.IntN(most)
	d.Eventually(func() error {
		for range 200 { // look more often than Eventually does, or a quick operator would always be done
			if strings.Count(operator.Log(), `"msg":"Run `) >= steps {
				return nil
			}
			time.Sleep(500 * time.Microsecond)
		}
		return fmt.Errorf("it has not taken %d steps", steps)
	})
	operator.Stop(syscall.SIGKILL)
}

func (d dayTwo) reachedBy(revision string) (names []string) {
	files, _ := filepath.Glob(filepath.Join(d.dir, revision+"@w*"))
	for _, file := range files {
		names = append(names, strings.TrimPrefix(filepath.Base(file), revision+"@"))
	}
	return names
}

func (d dayTwo) runsOf(name string) int {
	runs, _ := os.ReadFile(filepath.Join(d.dir, "@"+name))
	return len(runs)
}

func TestSoakOfTheGate(t *testing.T) {
	const objects = 12
	d := newDayTwo(t)
	finish := func(revision string) {
		operator := d.start(revision)
		d.Eventually(func() error {
			for i := range objects {
				w := tc.Widget(d.ns, fmt.Sprint("w", i), nil)
				d.Read(w)
				if record := w.GetAnnotations()["playloop.io/rollout"]; !strings.Contains(record, revision+`","state":"ready"`) {
					return fmt.Errorf("%s has %s", w.GetName(), record)
				}
			}
			broken := tc.Widget(d.ns, "broken", nil)
			if d.Read(broken); !strings.Contains(broken.GetAnnotations()["playloop.io/rollout"], revision+`","state":"broken"`) {
				return fmt.Errorf("the broken one has %v", broken.GetAnnotations())
			}
			return nil
		})
		operator.Stop(syscall.SIGKILL)
		tc.Equal(t, len(d.reachedBy(revision)), objects)
	}
	d.Put(tc.Widget(d.ns, "broken", nil))
	for i := range objects {
		d.Put(tc.Widget(d.ns, fmt.Sprint("w", i), nil))
	}
	finish("good")

	for round := range max(*kills/10, 1) {
		bad, worse, good := fmt.Sprint("bad", round), fmt.Sprint("bad-again", round), fmt.Sprint("good", round)
		for _, revision := range []string{bad, bad, bad, worse, worse} {
			d.killInMidRun(revision, 10)
		}
		harmed := map[string]bool{}
		for _, name := range append(d.reachedBy(bad), d.reachedBy(worse)...) {
			harmed[name] = true
		}
		if len(harmed) > maxUnready {
			t.Fatalf("round %d: the bad revisions have reached %v", round, harmed)
		}
		for range 3 {
			d.killInMidRun(good, 12)
		}
		finish(good)
	}
	if files, _ := filepath.Glob(filepath.Join(d.dir, "bad*@w*")); len(files) == 0 {
		t.Error("no bad revision has reached any object")
	}
}

// A run that a kill cuts off may be repeated. One whose verdict anyone could have seen must not be.
func TestSoakOfRunningOnce(t *testing.T) {
	d := newDayTwo(t)
	var all []*unstructured.Unstructured
	runsAtVerdict := map[string]int{}
	look := func(w *unstructured.Unstructured) (hasVerdict bool) {
		d.Read(w)
		name, shown := w.GetName(), fmt.Sprint(w.Object["status"])
		hasVerdict = strings.Contains(shown, "reason:Succeeded") || strings.Contains(shown, "type:Stalled")
		if _, seen := runsAtVerdict[name]; hasVerdict && !seen {
			runsAtVerdict[name] = d.runsOf(name)
			tc.Contains(t, shown, "location:"+name)
		}
		if runs, seen := runsAtVerdict[name]; seen && (runs != d.runsOf(name) || runs == 0) {
			t.Fatalf("%s had its verdict after %d runs, and has now had %d", name, runs, d.runsOf(name))
		}
		return hasVerdict
	}

	for kill := range *kills / 2 {
		for range 4 {
			w := tc.Widget(d.ns, fmt.Sprint("w", len(all)), nil)
			d.Put(w)
			all = append(all, w)
		}
		d.killInMidRun("", 8)
		for _, w := range all {
			switch hasVerdict, action := look(w), d.choices.IntN(8); {
			case action == 0:
				tc.Must(t, d.Patch(t.Context(), w, mergePatch(`{"spec":{"round":%d}}`, kill)))
			case action == 1 && hasVerdict: // a restore from a backup
				restored := tc.Widget(d.ns, w.GetName(), nil)
				restored.SetAnnotations(w.GetAnnotations())
				d.Remove(w)
				d.Put(restored)
			}
		}
	}

	d.start("")
	repeated := 0
	for _, w := range all {
		if strings.HasSuffix(w.GetName(), "0") {
			tc.Equal(t, d.Await(w, "Stalled", metav1.ConditionTrue).Message, "it fails for good")
		} else {
			d.Await(w, "Ready", metav1.ConditionTrue)
		}
		look(w)
		repeated += d.runsOf(w.GetName()) - 1
	}
	t.Logf("%d kills, %d objects, %d runs repeated after a kill", *kills/2, len(all), repeated)
}
