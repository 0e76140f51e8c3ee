// Package watches reads ansible-operator's watches.yaml into reconcilers.
//
// [Load] returns one [Watch] for each entry. Register them as they are, or
// first wrap or replace a runner, add a finalizer, or change any option.
package watches

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
	"github.com/playloop-io/playloop/status"
)

// Watch is one entry of the file.
type Watch struct {
	Kind schema.GroupVersionKind
	// Object is an empty object of the kind. It is unstructured; put a typed one here for [runner.Typed].
	Object client.Object
	// Runner plays the entry's role or playbook.
	Runner runner.Runner
	// Finalizer is the name of the entry's finalizer, or empty, and Cleanup is its runner.
	Finalizer string
	Cleanup   runner.Runner
	// Options hold all other keys. Finalizers that are added here run after the entry's own.
	Options reconciler.Options
}

// Defaults are what ansible-operator takes from its flags. An entry, an
// object's annotation, or the environment variable for a kind overrides them.
type Defaults struct {
	// Resync is the reconcilePeriod. Zero means never.
	Resync time.Duration
	// Workers is the number of concurrent runs for each kind. Zero means GOMAXPROCS.
	Workers int
	// Verbosity is the number of Ansible's -v flags.
	Verbosity int
	// Transcript sends what ansible-playbook would print to the observer. See [ansible.Options].
	Transcript bool
	// Status is the policy where an entry has manageStatus on. Nil means [status.Legacy].
	Status status.Policy
}

// Load reads a file of at most 1 MiB, whose roles and playbooks are in
// project. It logs warnings to the context's logger. The error has every
// problem, each with its file, line and entry.
func Load(ctx context.Context, path string, project *ansible.Project, defaults Defaults) ([]Watch, error) {
	entries, err := read(ctx, path, project)
	if err != nil {
		return nil, err
	}
	watches := make([]Watch, len(entries))
	for i, e := range entries {
		watches[i] = e.watch(ctx, defaults)
		sameName := func(w Watch) bool { return w.Options.Name == watches[i].Options.Name }
		if slices.ContainsFunc(watches[:i], sameName) {
			watches[i].Options.Name += "-" + e.Group
		}
	}
	return watches, nil
}

// Check reports what [Load] would, and what [ansible.Project.Check] finds in the roles and playbooks.
// It needs no cluster.
//
// Where Operator SDK's config/ folder, Dockerfile or requirements.yml lie beside the file, it logs warnings about them:
// spec keys that would be withheld, a missing status subresource, missing RBAC rules, and parts that are too old.
// It also lists the names that both a role and a spec can give a value.
func Check(ctx context.Context, path string, project *ansible.Project) error {
	entries, err := read(ctx, path, project)
	var plays []*ansible.Play
	for _, e := range entries {
		for _, play := range []*ansible.Play{e.play, e.cleanup} {
			if play != nil {
				plays = append(plays, play)
			}
		}
	}
	variables, unlisted := project.OwnVariables(ctx, plays...)
	advise(ctx, path, entries, variables)
	// Whatever keeps the variables from being listed also fails the check, which says it better.
	return errors.Join(err, cmp.Or(project.Check(ctx, plays...), unlisted))
}

// Register adds the watch's controller to a manager.
func (w Watch) Register(mgr manager.Manager) error {
	if w.Finalizer != "" {
		w.Options.Finalizers = append(finalizer.Chain{storedFinalizer{w.Finalizer, w.Cleanup}}, w.Options.Finalizers...)
	}
	return reconciler.Register(mgr, w.Object, w.Runner, w.Options)
}

// storedFinalizer takes a name without a domain too, since objects may already carry it.
type storedFinalizer struct {
	name    string
	cleanup runner.Runner
}

func (f storedFinalizer) Name() string    { return f.name }
func (f storedFinalizer) Validate() error { return runner.Validate(f.cleanup) }

func (f storedFinalizer) Finalize(ctx context.Context, req runner.Request) (runner.Result, error) {
	return f.cleanup.Run(ctx, req)
}

func emptyObject(kind schema.GroupVersionKind) client.Object {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(kind)
	return obj
}
