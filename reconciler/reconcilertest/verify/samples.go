package verify

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/compare"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/lane"
)

// sample is one object that is verified, with what comes before it and what becomes of it.
type sample struct {
	// name begins the names of its cases.
	name     string
	file     file
	fixtures []*unstructured.Unstructured
	object   *unstructured.Unstructured
	watch    *lane.Watch
	// edits are later versions, of the object or of a fixture.
	edits []*unstructured.Unstructured

	steps []*step
	// restless is what a second run changes. It is one finding, and is left out of every other comparison.
	restless []compare.Field
	// problem says why nothing could be checked, or is empty.
	problem string
}

func (s *sample) key() compare.Key { return compare.KeyOf(s.object) }

func (s *sample) prunes() bool { return s.watch.Children.Prune }

func (s *sample) runsOnce() bool { return s.watch.Triggers.Once }

// findSamples needs a worker, which knows the kinds.
func (v *verifier) findSamples(files []file) (samples []*sample, err error) {
	var forAll []*unstructured.Unstructured
	for _, f := range files {
		f.objects = slices.DeleteFunc(slices.Clone(f.objects), func(obj *unstructured.Unstructured) bool {
			return obj.GetKind() == definitionKind // those are installed once
		})
		if err := v.placeInNamespace(f); err != nil {
			return nil, err
		}
		found, err := v.samplesIn(f)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			forAll = append(forAll, f.objects...)
		}
		samples = append(samples, found...)
	}
	if len(samples) == 0 {
		return nil, v.noSampleError()
	}
	needs := map[*sample][]*unstructured.Unstructured{}
	for _, s := range samples {
		needs[s] = s.needs(samples, []*sample{s})
	}
	for i, s := range samples {
		s.fixtures = latestVersions(slices.Concat(forAll, needs[s], s.fixtures))
		s.name = uniqueName(s, samples[:i])
		s.steps = v.neededSteps(stepsOf(s))
	}
	// Under a time limit, one that stands alone must not wait behind those that need it.
	slices.SortStableFunc(samples, func(a, b *sample) int { return min(len(needs[a]), 1) - min(len(needs[b]), 1) })
	return v.selectSamples(samples)
}

func (v *verifier) placeInNamespace(f file) error {
	for _, obj := range f.objects {
		namespaced, err := v.workers[0].Client.IsObjectNamespaced(obj)
		if meta.IsNoMatchError(err) {
			return f.errorf("the API server does not know %s in %s: add its CRD to that file",
				obj.GetKind(), obj.GetAPIVersion())
		} else if err != nil {
			return f.errorf("%w", err)
		}
		if !namespaced {
			obj.SetNamespace("")
		} else if obj.GetNamespace() == "" {
			obj.SetNamespace(v.Namespace)
		}
	}
	return nil
}

func (v *verifier) noSampleError() error {
	var kinds []string
	for _, w := range v.workers[0].AllWatches() {
		kinds = append(kinds, w.Kind.Kind)
	}
	return fmt.Errorf("there is nothing to verify: give a sample of %s that is not paused, and matches any selector",
		strings.Join(kinds, " or "))
}

// samplesIn returns a sample for each object that a reconciler runs. Those before it in the file are made first.
func (v *verifier) samplesIn(f file) (samples []*sample, err error) {
	var firsts, edits []*unstructured.Unstructured
	for _, obj := range f.objects {
		if slices.ContainsFunc(firsts, sameObject(obj)) {
			edits = append(edits, obj)
		} else {
			firsts = append(firsts, obj)
		}
	}
	for i, obj := range firsts {
		watches := v.workers[0].WatchesOf(obj)
		if len(watches) == 0 {
			continue
		} else if len(watches) > 1 {
			return nil, f.errorf("several reconcilers run %s: verify one at a time", compare.KeyOf(obj))
		}
		s := &sample{file: f, object: obj, watch: watches[0]}
		for j, other := range firsts {
			isLaterSample := j > i && len(v.workers[0].WatchesOf(other)) > 0 && isCustom(other)
			if j != i && !isLaterSample {
				s.fixtures = append(s.fixtures, other)
			}
		}
		for _, edit := range edits {
			isFixture := slices.ContainsFunc(s.fixtures, sameObject(edit)) && len(v.workers[0].WatchesOf(edit)) == 0
			if isFixture || sameObject(obj)(edit) {
				s.edits = append(s.edits, edit)
			}
		}
		samples = append(samples, s)
	}
	return samples, nil
}

func isCustom(obj *unstructured.Unstructured) bool {
	return strings.Contains(obj.GroupVersionKind().Group, ".")
}

func sameObject(obj *unstructured.Unstructured) func(*unstructured.Unstructured) bool {
	return func(other *unstructured.Unstructured) bool { return compare.KeyOf(other) == compare.KeyOf(obj) }
}

// latestVersions returns each object once, in its first place and its last version.
func latestVersions(objects []*unstructured.Unstructured) (latest []*unstructured.Unstructured) {
	for _, obj := range objects {
		if at := slices.IndexFunc(latest, sameObject(obj)); at >= 0 {
			latest[at] = obj
		} else {
			latest = append(latest, obj)
		}
	}
	return latest
}

// needs returns the samples of other files that the spec names, with their fixtures: a backup needs its database.
func (s *sample) needs(all, through []*sample) (needed []*unstructured.Unstructured) {
	var values []string
	for path, value := range compare.NewObject(s.object, false).Fields {
		if compare.Under(path, "spec") {
			values = append(values, value)
		}
	}
	taken := func(name string) bool {
		return slices.ContainsFunc(slices.Concat(s.file.objects, needed), func(obj *unstructured.Unstructured) bool {
			return obj.GetName() == name
		})
	}
	for _, other := range all {
		name := other.object.GetName()
		if slices.Contains(values, name) && !taken(name) && !slices.Contains(through, other) {
			needed = slices.Concat(needed, other.needs(all, append(slices.Clone(through), other)), other.fixtures)
			needed = append(needed, other.object)
		}
	}
	return slices.DeleteFunc(needed, sameObject(s.object))
}

func uniqueName(s *sample, earlier []*sample) string {
	name := s.object.GetName()
	for n := 2; slices.ContainsFunc(earlier, func(other *sample) bool { return other.name == name }); n++ {
		name = fmt.Sprintf("%s-%d", s.object.GetName(), n)
	}
	return name
}

func (v *verifier) selectSamples(all []*sample) (selected []*sample, err error) {
	wanted, _, _ := strings.Cut(v.Case, "/")
	var names []string
	for _, s := range all {
		names = append(names, s.name)
		if v.Case == "" || s.name == wanted {
			selected = append(selected, s)
		}
	}
	if len(selected) == 0 {
		return nil, errors.New("there is no case " + v.Case + ": a case begins with " + strings.Join(names, " or "))
	}
	return selected, nil
}

// neededSteps leaves out those after the step that the options ask for. The repeated run that follows it stays,
// since that shows what every run changes.
func (v *verifier) neededSteps(all []*step) []*step {
	_, wanted, _ := strings.Cut(v.Case, "/")
	wanted, _, _ = strings.Cut(wanted, "/")
	at := slices.IndexFunc(all, func(s *step) bool { return s.name == wanted })
	switch {
	case at < 0 || all[at].action == deleting:
		return all
	case all[at].action == waiting || all[at+1].action != waiting:
		return all[:at+1]
	}
	return all[:at+2]
}

// selects reports a case that the options ask for.
func (v *verifier) selects(name string) bool {
	wanted := strings.TrimSuffix(v.Case, "/")
	isOfMode := strings.Count(wanted, "/") == 2 && strings.HasPrefix(name, wanted+"-") // as in shop/create/kill
	return wanted == "" || name == wanted || strings.HasPrefix(name, wanted+"/") || isOfMode
}
