package verify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/compare"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/lane"
)

// action is what a user does in a step.
type action int

const (
	creating action = iota
	waiting         // nothing: the object just runs again
	editing
	deleting
)

// step is one part of a sample's life.
type step struct {
	name string
	// run is how a sentence speaks of its run.
	run    string
	action action
	// edits counts those that have been made by its end.
	edits int
	// clean has how it went with no fault, in each life that got so far, and chance how those differ.
	clean  []*passage
	chance *compare.Chance
}

func stepsOf(s *sample) []*step {
	steps := []*step{
		{name: "create", run: "the first run", action: creating},
		{name: "rerun", run: "a repeated run", action: waiting},
	}
	if s.runsOnce() { // only a run that fails is repeated
		return []*step{steps[0], {name: "delete", run: "the cleanup", action: deleting}}
	}
	for i := range s.edits {
		edit := fmt.Sprintf("edit-%d", i+1)
		steps = append(steps,
			&step{name: edit, run: fmt.Sprintf("the run for edit %d", i+1), action: editing, edits: i + 1},
			&step{name: edit + "-rerun", run: fmt.Sprintf("a repeated run after edit %d", i+1), action: waiting, edits: i + 1},
		)
	}
	return append(steps, &step{name: "delete", run: "the cleanup", action: deleting, edits: len(s.edits)})
}

// life is one object on one lane, from its creation on.
type life struct {
	*lane.Lane
	sample *sample
	// applied has the manifests as they were last given, the sample's own at the end.
	applied []*unstructured.Unstructured
	// subject is the object as it was last written.
	subject *unstructured.Unstructured
	// start is the state before it was created, and state the latest.
	start, state compare.Snapshot
	// expected means that the reconciler has a cause of its own for the next run.
	expected bool
}

// fixtureError means that a sample cannot be verified, since something that it needs does not succeed.
type fixtureError struct {
	fixture compare.Key
	failure *lane.Outcome
}

func (e *fixtureError) Error() string {
	return fmt.Sprintf("it needs %s, whose run does not succeed: %s", e.fixture, e.failure.Message)
}

// begin empties the lane and makes the fixtures, with the first so many edits already in them and in the sample.
func (w *worker) begin(ctx context.Context, s *sample, edits int) (*life, error) {
	w.settled = nil
	if err := w.Reset(ctx); err != nil {
		return nil, err
	}
	f := &life{Lane: w.Lane, sample: s}
	f.applied = latestVersions(slices.Concat(s.fixtures, []*unstructured.Unstructured{s.object}, s.edits[:edits]))
	for _, fixture := range f.applied[:len(f.applied)-1] {
		if err := f.create(ctx, fixture); err != nil {
			return nil, err
		}
		if len(w.WatchesOf(fixture)) == 0 {
			continue
		}
		p := &passage{}
		if err := f.converge(ctx, p, plan{successes: 1}); err != nil {
			return nil, err
		}
		if p.failure != nil {
			return nil, &fixtureError{compare.KeyOf(fixture), p.failure}
		}
	}
	var err error
	f.start, err = w.Settle(ctx)
	f.state = f.start
	return f, err
}

// pass takes a step, and has the object run until it is done or stuck.
func (f *life) pass(ctx context.Context, s *step, how plan) (*passage, error) {
	var err error
	how.successes = 1
	switch s.action {
	case creating:
		err = f.create(ctx, f.applied[len(f.applied)-1])
	case editing:
		f.letTimePass()
		err = f.edit(ctx, f.sample.edits[s.edits-1])
		if f.sample.prunes() { // a child goes only once two runs have left it out
			how.successes = 2
		}
	case deleting:
		err = f.delete(ctx, f.subject)
		f.expected = true
	case waiting:
	}
	if err != nil {
		return nil, err
	}
	p := &passage{owner: f.subject, start: f.start, before: f.state}
	how.deletes = s.action == deleting
	return p, f.converge(ctx, p, how)
}

// create makes an object, and takes it as the subject.
func (f *life) create(ctx context.Context, manifest *unstructured.Unstructured) error {
	obj := manifest.DeepCopy()
	err := f.Client.Create(ctx, obj)
	if apierrors.IsAlreadyExists(err) && len(f.WatchesOf(obj)) == 0 { // such as its namespace
		err = f.Client.Patch(ctx, obj, client.Merge)
	}
	if err != nil {
		return f.sample.file.errorf("the API server refuses %s: %w", compare.KeyOf(manifest), err)
	}
	f.subject, f.expected = obj, true
	status, _ := manifest.Object["status"].(map[string]any)
	if len(status) == 0 || len(f.WatchesOf(obj)) > 0 {
		return nil
	}
	patch, err := json.Marshal(map[string]any{"status": status})
	if err != nil {
		return err
	}
	err = f.Client.Status().Patch(ctx, obj, client.RawPatch(types.MergePatchType, patch))
	if client.IgnoreNotFound(err) != nil { // without that subresource, the status came with the object
		return f.sample.file.errorf("the API server refuses the status of %s: %w", compare.KeyOf(manifest), err)
	}
	return nil
}

// edit does what kubectl apply would: it changes what differs from the version before, and leaves the rest.
func (f *life) edit(ctx context.Context, next *unstructured.Unstructured) error {
	at := slices.IndexFunc(f.applied, sameObject(next))
	patch, err := mergePatch(f.applied[at], next)
	if err != nil {
		return err
	}
	obj := next.DeepCopy()
	if err := f.Client.Patch(ctx, obj, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return f.sample.file.errorf("the API server refuses the edit of %s: %w", compare.KeyOf(next), err)
	}
	f.applied[at] = next
	if obj.GetUID() == f.subject.GetUID() {
		f.subject, f.expected = obj, true
	}
	return nil
}

func mergePatch(from, to *unstructured.Unstructured) ([]byte, error) {
	before, err := from.MarshalJSON()
	if err != nil {
		return nil, err
	}
	after, err := to.MarshalJSON()
	if err != nil {
		return nil, err
	}
	return jsonpatch.CreateMergePatch(before, after)
}

func (f *life) delete(ctx context.Context, obj *unstructured.Unstructured) error {
	err := f.Client.Delete(ctx, obj.DeepCopy(), client.PropagationPolicy(metav1.DeletePropagationBackground))
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s: %w", compare.KeyOf(obj), err)
	}
	return nil
}

// liveCleanly has each sample go through its life twice with no fault. That shows what differs by chance.
func (v *verifier) liveCleanly(ctx context.Context) error {
	var jobs []job
	for _, s := range v.samples {
		jobs = append(jobs, v.cleanLife(s, true), v.cleanLife(s, true))
	}
	if err := v.spread(ctx, "clean runs", len(jobs), jobs); err != nil {
		return err
	}
	for _, s := range v.samples {
		v.learn(s)
	}
	return nil
}

const notBegun = "The time was up before its first run: raise the time limit, or verify this sample alone."

func (v *verifier) cleanLife(s *sample, mayBeLeftOut bool) job {
	return func(ctx context.Context, w *worker, done func()) error {
		defer done()
		if mayBeLeftOut && v.isLate() && s != v.samples[0] {
			v.mu.Lock()
			defer v.mu.Unlock()
			s.problem = notBegun
			return nil
		}
		passages, err := w.live(ctx, s)
		v.mu.Lock()
		defer v.mu.Unlock()
		if failed, ok := errors.AsType[*fixtureError](err); ok {
			s.problem = failed.Error()
			return nil
		}
		for i, p := range passages {
			s.steps[i].clean = append(s.steps[i].clean, p)
		}
		return err
	}
}

// live goes through the steps, up to the first that does not succeed.
func (w *worker) live(ctx context.Context, s *sample) (passages []*passage, err error) {
	f, err := w.begin(ctx, s, 0)
	if err != nil {
		return nil, err
	}
	for _, step := range s.steps {
		if step.action == waiting {
			f.letTimePass()
		}
		p, err := f.pass(ctx, step, plan{})
		if err != nil {
			return nil, err
		}
		passages = append(passages, p)
		if p.failure != nil {
			break
		}
	}
	return passages, nil
}

var clockTime = regexp.MustCompile(`\d\d:\d\d:\d\d`)

// letTimePass waits for the next second if a run has written the time, so that the next writes another.
func (f *life) letTimePass() {
	if showsTime(f.state) {
		time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
	}
}

func showsTime(state compare.Snapshot) bool {
	for _, obj := range state {
		for _, value := range obj.Fields {
			if compare.HasTime(value) || clockTime.MatchString(value) {
				return true
			}
		}
	}
	return false
}
