package gateway

import (
	"cmp"
	"context"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/reconciler/internal/dryrun"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/runner"
)

// Diff is what a dry run would do to one object. It is safe to log: the values of Secrets are hidden, there
// and in any other object, in such a way that whatever would change still differs.
type Diff struct {
	// Before is nil for an object that would be created, and After for one that would be deleted.
	Before, After *unstructured.Unstructured
	// Pruned means that pruning would delete it, and not the runner.
	Pruned bool
	// Uncertain means that it follows something that could not be previewed, and so may turn out otherwise.
	Uncertain bool

	// unmasked is a function, so that no printer of values can look into it.
	unmasked *func() (before, after *unstructured.Unstructured)
}

// Unmasked returns the diff with the values of Secrets in clear. Do not log it.
func (d Diff) Unmasked() Diff {
	if d.unmasked != nil {
		d.Before, d.After = (*d.unmasked)()
	}
	return d
}

// IsDryRun reports a session that was opened with [SessionOptions.DryRun].
func (s *Session) IsDryRun() bool { return s.stage != nil }

// NotPreviewed returns what a dry run could not show, the earliest first. Give it [runner.Result.NotPreviewed] once
// the runner and the pruner have returned, and before you call [Session.Diffs]. Any other session has nothing.
func (s *Session) NotPreviewed(byRunner ...runner.Omission) []runner.Omission {
	if s.stage == nil {
		return nil
	}
	for _, omission := range byRunner {
		omission.Task.Name, omission.Why = s.Mask(omission.Task.Name), s.Mask(omission.Why)
		s.stage.Omit(omission)
	}
	all := s.stage.Omissions()
	for _, why := range s.recorder.Inventory().Undecided {
		all = append(all, runner.Omission{Why: why})
	}
	return all
}

// Diffs returns what a dry run would have changed so far, in the order of its first writes. The status of the run's
// object, an Event and Playloop's own labels and annotations are no change. Any other session has none.
func (s *Session) Diffs() (diffs []Diff) {
	if s.stage == nil {
		return nil
	}
	changes := s.stage.Changes()
	editor := redact.Editor{Seen: &s.secrets, Others: s.secretsNear(changes)}
	isPruningGuessed := s.recorder.Inventory().Guessed
	for _, change := range changes {
		unmasked := func() (before, after *unstructured.Unstructured) {
			return change.Before.DeepCopy(), change.After.DeepCopy()
		}
		diff := Diff{Pruned: change.Pruned, unmasked: &unmasked}
		diff.Uncertain = change.Uncertain || change.Pruned && isPruningGuessed
		diff.Before, diff.After = masked(editor, change.Before, change.After)
		diffs = append(diffs, diff)
	}
	return diffs
}

// stageFor begins a dry run in which obj is as it is given, whether it is stored so, otherwise, or not at all.
func (g *Gateway) stageFor(
	ctx context.Context, obj client.Object, kind schema.GroupVersionKind,
) (*dryrun.Stage, error) {
	mapping, err := g.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj.DeepCopyObject())
	if err != nil {
		return nil, err
	}
	given := &unstructured.Unstructured{Object: fields}
	given.SetGroupVersionKind(kind)

	ctx, cancel := context.WithTimeout(ctx, live.Timeout)
	defer cancel()
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(kind)
	err = g.reader.Get(ctx, client.ObjectKeyFromObject(obj), stored)
	if apierrors.IsNotFound(err) {
		stored = nil
	} else if err != nil {
		return nil, err
	}

	served, err := discovery.NewDiscoveryClientForConfigAndClient(g.config, &http.Client{Transport: g.transport})
	if err != nil {
		return nil, err
	}
	stage := &dryrun.Stage{
		SpareNamespace: cmp.Or(obj.GetNamespace(), metav1.NamespaceDefault),
		Servers:        dryrun.Servers{Client: served.RESTClient()},
	}
	key := inventory.Key{Resource: mapping.Resource.GroupResource(), Namespace: obj.GetNamespace(), Name: obj.GetName()}
	stage.Pretend(key, stored, given)
	return stage, nil
}

// mapper returns the REST mapper of the session's Go clients.
func (s *Session) mapper() meta.RESTMapper {
	if s.stage == nil {
		return s.gateway.mapper
	}
	return s.stage.Mapper(s.gateway.mapper)
}
