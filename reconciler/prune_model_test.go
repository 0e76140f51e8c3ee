package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
)

func TestModelOfPruning(t *testing.T) {
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			playPruning(t, rand.New(rand.NewPCG(seed, 3)))
		})
	}
}

// ownRequests fails one of the requests that Playloop sends for itself, once: the n-th from when it is armed.
type ownRequests struct {
	countdown atomic.Int32
	failed    atomic.Int32
}

type fromRunKey struct{}

func (f *ownRequests) roundTrip(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	// The run's values reach the writes to its owner too, which are Playloop's own all the same.
	isRuns := req.Context().Value(fromRunKey{}) != nil && !strings.Contains(req.URL.Path, "/widgets/")
	isCache := req.URL.Query().Has("watch") || strings.HasSuffix(req.URL.Path, "/widgets")
	isNotice := strings.Contains(req.URL.Path, "/events") // client-go tries those again only after ten seconds
	if isRuns || isCache || isNotice || f.countdown.Add(-1) != 0 {
		return next.RoundTrip(req)
	}
	if f.failed.Add(1)%2 == 0 { // the server has done it, and the answer is lost
		if resp, err := next.RoundTrip(req); err == nil {
			resp.Body.Close()
		}
	}
	return nil, errors.New("not now")
}

// pruningModel is what the rules say must be in the cluster.
type pruningModel struct {
	made, foreign map[string]bool
	// regular has the children that two whole runs have asked for, or whose run was killed.
	regular map[string]bool
	// excused has those that were also asked for by a run with a rescued failure.
	excused map[string]bool
}

// succeed takes a spec whose runs succeed.
func (m pruningModel) succeed(names, wanted []string, rescued bool) {
	for _, name := range names {
		switch {
		case slices.Contains(wanted, name):
			m.regular[name] = m.made[name]
			m.excused[name] = m.made[name] && (m.excused[name] || rescued)
		case !m.regular[name], name == "secret", len(wanted) == 0, rescued && !m.excused[name]:
		default:
			m.made[name], m.regular[name], m.excused[name] = false, false, false
		}
	}
}

// playPruning holds the cluster against what must be there after each step: nothing more, and nothing less.
func playPruning(t *testing.T, choose *rand.Rand) {
	o, opts := newOperator(t), pruning
	opts.Backoff = every(time.Second)
	opts.Triggers.Tracking.IgnoreChildren = true // no repair may cover up a wrong deletion
	var (
		// They are of two kinds, so that they are never "most of them".
		names   = []string{"a", "b", "c", "d", "far", "global"}
		model   = pruningModel{map[string]bool{}, map[string]bool{}, map[string]bool{}, map[string]bool{}}
		uids    = map[string]types.UID{}
		faults  ownRequests
		history []string
	)
	if choose.IntN(2) == 0 {
		names[5] = "secret"
	}
	o.intercept(faults.roundTrip)
	work := func(ctx context.Context, req runner.Request) (runner.Result, error) {
		return o.build(context.WithValue(ctx, fromRunKey{}, true), req)
	}
	check := func() error {
		for _, name := range names {
			child := o.manifest(name)
			tc.Must(t, client.IgnoreNotFound(o.Get(t.Context(), client.ObjectKeyFromObject(child), child)))
			isThere, shouldBe := child.GetUID() != "", model.made[name] || model.foreign[name]
			if shouldBe && (!isThere || uids[name] != "" && uids[name] != child.GetUID()) {
				t.Fatalf("%s was lost, after:\n%s", name, strings.Join(history, "\n"))
			}
			if isThere && !shouldBe {
				return fmt.Errorf("%s is still there, after:\n%s", name, strings.Join(history, "\n"))
			}
			uids[name] = child.GetUID()
		}
		return nil
	}
	stop := o.start(work, opts)
	w := o.ready("w", nil)
	for step := range 40 {
		// Someone makes an object of a name that runs use: a copy of a child, with all its metadata, or one of their own.
		if name := names[choose.IntN(4)]; choose.IntN(4) == 0 && !model.made[name] && !model.foreign[name] {
			stranger := o.manifest(name)
			if source := o.manifest(names[choose.IntN(4)]); o.Get(t.Context(), client.ObjectKeyFromObject(source), source) == nil {
				stranger = copyOf(source, name)
				stranger.SetOwnerReferences(nil)
			}
			o.Put(stranger)
			model.foreign[name], history = true, append(history, "foreign "+name)
		} else if model.foreign[name] && choose.IntN(3) == 0 {
			o.Remove(o.manifest(name))
			model.foreign[name], uids[name], history = false, "", append(history, "removed "+name)
		}

		wanted := slices.DeleteFunc(slices.Clone(names), func(string) bool { return choose.IntN(2) == 0 })
		end := []string{"", "", "", "", "failed", "pending", "rescued", "hangs", "while down"}[choose.IntN(9)]
		spec := fields{"want": strings.Join(wanted, " "), "end": end, "apply": choose.IntN(2) == 0, "step": int64(step)}
		faultAt := choose.Int32N(16) + 1
		history = append(history, fmt.Sprint(spec, " with a fault at ", faultAt))
		var created []string
		for _, name := range wanted {
			if !model.made[name] && !model.foreign[name] {
				model.made[name], created = true, append(created, name)
			}
		}
		switch end {
		case "hangs":
			o.setSpec(w, spec)
			o.Await(w, "Ready", metav1.ConditionUnknown)
			for _, name := range wanted {
				o.Read(o.manifest(name))
			}
			stop()
			o.setSpec(w, fields{"want": "main"})
			stop = o.start(work, opts)
			o.awaitReady(w)
			for _, name := range created {
				model.regular[name] = true
			}
			model.succeed(names, []string{"main"}, false)
		case "while down":
			stop()
			o.setSpec(w, spec)
			stop = o.start(work, opts)
			o.awaitReady(w)
			model.succeed(names, wanted, false)
		case "failed", "pending":
			o.want(w, spec)
		default:
			faults.countdown.Store(faultAt)
			o.want(w, spec)
			o.Rerun(w) // a status that was written late has had its confirming run after this
			o.awaitIdle("w")
			faults.countdown.Store(0)
			model.succeed(names, wanted, end == "rescued")
		}
		o.Eventually(check)
	}
	faults.countdown.Store(choose.Int32N(4) + 1)
	o.Remove(w)
	tc.Equal(t, o.existing("far global"), "")
	if faults.failed.Load() < 3 {
		t.Errorf("only %d requests were failed", faults.failed.Load())
	}
}
