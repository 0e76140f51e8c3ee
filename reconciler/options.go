package reconciler

import (
	"cmp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/status"
)

// Annotations that a user sets on an object.
const (
	// PausedAnnotation, set to "true", stops all runs of an object, cleanup included.
	PausedAnnotation = "playloop.io/paused"
	// RunAnnotation brings one run for each new value, also when the object is stalled.
	RunAnnotation = "playloop.io/run"
)

// Options configure a [Reconciler]. Every zero value is a good default.
type Options struct {
	// Name labels the controller's logs, metrics and Events, and must be
	// unique in the process. The default is the kind in lower case.
	Name string
	// Finalizers are added before any work, and run in order on deletion.
	Finalizers finalizer.Chain
	// Status chooses the conditions. The default is [status.Standard], or
	// [status.None] for a built-in kind, whose status is someone else's.
	Status status.Policy
	// Observer receives the events of all runs. The default is [events.Log].
	Observer events.Handler
	// Selector limits the objects by label. One that does not match is left
	// alone, cleanup included. The default is all. See also [Shard].
	Selector labels.Selector
	// Namespaces limits the objects, and has children watched namespace by
	// namespace. Give the manager's cache the same list. The default is all
	// that the cache holds.
	Namespaces []string
	// Timeout fails a run that takes longer. The default is none.
	Timeout time.Duration
	// Workers is how many objects run at a time, with [Register]. The default is GOMAXPROCS.
	Workers int
	// Drain is how long a run may go on once the manager stops, or its object is
	// gone. The default is 20 seconds, within the manager's own 30.
	// Negative means not at all.
	Drain time.Duration
	// Backoff makes the waits between one object's retries. backoff.Stop
	// stalls the object, except in a cleanup, which always retries. The
	// default is [DefaultBackoff].
	Backoff func() backoff.BackOff
	// Triggers say what brings a run, besides the object itself.
	Triggers Triggers
	// Children switch on pruning and waiting. The default is neither.
	Children Children
	// Rollout says how a new revision of the runner reaches the objects. By default it reaches all at once.
	Rollout Rollout
	// Gateway is one to share or to configure, and is the caller's to close.
	// The default is a new one that stops with the manager.
	Gateway *gateway.Gateway
}

// Triggers say what brings a run. A deletion and [RunAnnotation]
// always do, and so does a new or edited spec, except after Once.
type Triggers struct {
	// Resync returns the time after which a healthy object runs again, or zero
	// for never. Up to a tenth is added to spread the load. The default is ten hours.
	Resync func(client.Object) time.Duration
	// Annotations makes any change to the object's annotations bring a run.
	Annotations bool
	// Labels does the same for its labels.
	Labels bool
	// Interrupt has an edit or a deletion end the run in progress, which is no failure.
	// A cleanup is never interrupted. By default the next run waits for the one before.
	Interrupt bool
	// Once has an object run until it has succeeded or has failed for good, and then only
	// for [RunAnnotation] and its cleanup. Its verdict stays, also through a restore from a backup.
	// With Children.Wait, the verdict is that of its children. A run that a kill cuts off is repeated.
	Once bool
	// Tracking says which children and references are followed. The default is all children.
	Tracking gateway.Tracking
	// Sources are the author's own. An object that they enqueue runs once any
	// back-off has passed, unless it is paused or stalled. Put them here and not on
	// your own controller: for an event that it does not know of, a Reconciler runs nothing.
	Sources []source.Source
}

// Children say what is done for a run's children, besides owning and repairing
// them. Nothing is declared: they are whatever the run wrote through its Cluster.
type Children struct {
	// Prune deletes what earlier runs made and the last one did not use. It also has
	// children in other namespaces, and cluster-scoped ones, go with their owner.
	Prune bool
	// Wait keeps Ready False until the children are healthy, and then has it follow them.
	// It needs the right to patch the object. The annotation playloop.io/wait: "false" exempts a child.
	Wait bool
	// Health overrules the judgement of a child, for Wait and Rollout.MaxUnready. It returns what
	// is wrong with it, or "" if nothing is. With judged false, it leaves that child to the usual rules.
	// It gets a private copy, and may be called for several objects at the same time.
	Health func(child *unstructured.Unstructured) (problem string, judged bool)
}

// Rollout says how a new revision reaches the objects that another one ran for.
type Rollout struct {
	// Revision names the code that runs, in at most 128 bytes, and shows in each object's condition Revision.
	// The default is derived from the executable, and from what the runner's method Revision() string returns,
	// if it has one. Roles and commands have, and middleware should pass that call on to what it wraps.
	Revision string
	// MaxUnready holds the objects of other revisions back while so many that this one has reached
	// are running, failed or pending, or have a child that is not healthy, with or without Children.Wait.
	// An edit, a deletion and a requested run are never held. Zero holds nothing back.
	MaxUnready int
}

// DefaultBackoff waits one second, doubles that up to five minutes, and never stops.
func DefaultBackoff() backoff.BackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(time.Second), backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0.1),
		backoff.WithMaxInterval(5*time.Minute), backoff.WithMaxElapsedTime(0))
}

const defaultDrain, defaultResync = 20 * time.Second, 10 * time.Hour

func (o Options) withDefaults(kind string) Options {
	o.Name = cmp.Or(o.Name, strings.ToLower(kind))
	o.Workers = cmp.Or(o.Workers, runtime.GOMAXPROCS(0))
	o.Drain = cmp.Or(o.Drain, defaultDrain)
	if o.Observer == nil {
		o.Observer = events.Log()
	}
	if o.Selector == nil {
		o.Selector = labels.Everything()
	}
	if o.Backoff == nil {
		o.Backoff = DefaultBackoff
	}
	o.Triggers.Tracking.ByNamespace = o.Triggers.Tracking.ByNamespace || o.limitsNamespaces()
	return o
}

func (o Options) limitsNamespaces() bool {
	return len(o.Namespaces) > 0 && !slices.Contains(o.Namespaces, "")
}

// covers reports whether obj is this reconciler's to run.
func (o Options) covers(obj client.Object) bool {
	inNamespace := !o.limitsNamespaces() || obj.GetNamespace() == "" || slices.Contains(o.Namespaces, obj.GetNamespace())
	return inNamespace && o.Selector.Matches(labels.Set(obj.GetLabels()))
}

func isPaused(obj client.Object) bool   { return obj.GetAnnotations()[PausedAnnotation] == "true" }
func isDeleting(obj client.Object) bool { return obj.GetDeletionTimestamp() != nil }
