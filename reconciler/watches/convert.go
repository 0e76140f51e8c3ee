package watches

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner/ansible"
	"github.com/playloop-io/playloop/status"
)

func (e *entry) watch(ctx context.Context, defaults Defaults) Watch {
	play := annotated{
		play: e.play, artifacts: int(e.MaxRunnerArtifacts),
		options: ansible.Options{
			Vars:             e.Vars,
			KeepCase:         !e.SnakeCaseParameters,
			TrustTemplates:   !e.MarkUnsafe,
			AllowAnsibleVars: e.AllowAnsibleVars,
			Verbosity: e.fromEnvironment(
				ctx,
				"ANSIBLE_VERBOSITY",
				0,
				maxVerbosity,
				defaults.Verbosity,
			),
			Transcript: defaults.Transcript,
		},
	}
	w := Watch{Kind: e.kind(), Object: emptyObject(e.kind()), Runner: play, Options: e.options(ctx, defaults)}
	if e.Revision == "" { // without the executable, which differs between the architectures of one image
		w.Options.Rollout.Revision = play.Revision()
	}
	if e.Finalizer != nil {
		play.play, play.options.Vars = e.cleanup, map[string]any{}
		maps.Copy(play.options.Vars, e.Vars)
		maps.Copy(play.options.Vars, e.Finalizer.Vars)
		w.Finalizer, w.Cleanup = e.Finalizer.Name, play
	}
	return w
}

func (e *entry) options(ctx context.Context, defaults Defaults) reconciler.Options {
	const maxWorkers = 1 << 20
	period := cmp.Or(time.Duration(e.ReconcilePeriod), defaults.Resync)
	opts := reconciler.Options{
		Name:     strings.ToLower(fmt.Sprintf("%s-%s-controller", e.Kind, e.Version)),
		Status:   defaults.Status,
		Selector: e.selector,
		Timeout:  time.Duration(e.Timeout),
		Workers: e.fromEnvironment(
			ctx,
			"MAX_CONCURRENT_RECONCILES",
			1,
			maxWorkers,
			e.fromEnvironment(ctx, "WORKER", 1, maxWorkers, defaults.Workers),
		),
		Children: reconciler.Children{Prune: e.PruneChildren, Wait: e.WaitForChildren},
		Rollout:  reconciler.Rollout{Revision: e.Revision, MaxUnready: int(min(e.MaxUnready, math.MaxInt32))},
		Triggers: reconciler.Triggers{
			Annotations: e.WatchAnnotationsChanges, Labels: e.WatchLabelsChanges, Interrupt: e.InterruptOnChange,
			Once: e.RunOnce,
			Resync: func(obj client.Object) time.Duration {
				if own, set, err := periodOf(obj); set && err == nil {
					return own
				}
				return period
			},
			Tracking: gateway.Tracking{
				References:          e.WatchReferencedResources,
				IgnoreChildren:      !e.WatchDependentResources,
				IgnoreClusterScoped: !e.WatchClusterScopedResources,
			},
		},
	}
	for _, kind := range e.Blacklist {
		opts.Triggers.Tracking.IgnoreKinds = append(opts.Triggers.Tracking.IgnoreKinds, kind.GroupKind())
	}
	if !e.ManageStatus {
		opts.Status = status.None()
	} else if opts.Status == nil {
		opts.Status = status.Legacy()
	}
	if retries := e.MaxRetries; retries != nil {
		opts.Backoff = func() backoff.BackOff { return backoff.WithMaxRetries(reconciler.DefaultBackoff(), *retries) }
	}
	return opts
}

// fromEnvironment reads <PREFIX>_<KIND>_<GROUP>.
func (e *entry) fromEnvironment(ctx context.Context, prefix string, least, most, fallback int) int {
	name := strings.ToUpper(strings.ReplaceAll(prefix+"_"+e.Kind+"_"+e.Group, ".", "_"))
	value, set := os.LookupEnv(name)
	if !set {
		return fallback
	}
	number, err := strconv.Atoi(value)
	if err != nil || number < least || number > most {
		log.FromContext(ctx).
			Info(fmt.Sprintf("Warning: %s=%q has no effect: set a whole number from %d to %d", name, value, least, most))
		return fallback
	}
	return number
}
