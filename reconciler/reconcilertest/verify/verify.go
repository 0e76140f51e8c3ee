// Package verify shows that an operator is safe to run again: twice in a row, after a kill, after a request that
// failed, and after an edit. Each check gets to the same place in two ways, and compares the objects.
//
// In a test, call [github.com/playloop-io/playloop/reconciler/reconcilertest.Cluster.Verify]. [Run] is for programs.
//
// The runner runs for real, many times. What it reaches outside the cluster is reached each time.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/lane"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/rights"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/standin"
)

// Options say what is verified. Only Files or Objects is required.
type Options struct {
	// Files are manifests, or folders of them. Each object of a kind that has a reconciler is a sample.
	// In a file, other kinds are fixtures that are made first, and a repeated object is an edit of the one before.
	// A file without a sample has fixtures for all.
	Files []string
	// Objects count as one more file.
	Objects []client.Object
	// CRDs are files or folders with definitions to install, beside those in Files.
	CRDs []string
	// Namespace is for the objects that name none. The default is "default".
	Namespace string
	// Exec answers the commands that runs send to containers. Any other succeeds, and prints nothing.
	Exec []Answer
	// Accept has the findings that are no reason to fail.
	Accept []Acceptance

	// Case limits the cases to one, or to those whose name begins with it, such as "shop/create". The default is all.
	Case string
	// TimeLimit is when no further case begins. The report says how many were left out, and is incomplete if a whole
	// sample was. The default is no limit.
	TimeLimit time.Duration
	// RunTimeout fails a run that takes longer. The default is two minutes.
	RunTimeout time.Duration

	// RBAC are files or folders with the operator's roles and bindings. A request that they do not allow is a finding.
	RBAC []string
	// ProveRules has each sample go through its life once more, with only the rights in [Report.Rules].
	ProveRules bool

	// Scheme is the manager's. The default has the built-in kinds.
	Scheme *runtime.Scheme
	// Log is the manager's. The default is none.
	Log logr.Logger
	// Repeat returns the command that runs one case alone, for [Finding.Repeat].
	Repeat func(caseName string) string
	// Progress is told when a stage begins, and when each of its cases ends. It is never called twice at a time.
	Progress func(stage string, done, total int)
}

// Answer is what a command in a container seems to do. The first that matches counts.
type Answer struct {
	// Command is a regular expression for a part of the command line.
	Command  string `json:"command"`
	Stdout   string `json:"stdout,omitempty"`
	Stderr   string `json:"stderr,omitempty"`
	ExitCode int    `json:"exitCode,omitempty"`
}

// Server is a throw-away API server. Nothing else may use the operator's kinds on it.
type Server struct {
	// Admin has all rights.
	Admin *rest.Config
	// Operator is what the manager gets. The default is Admin.
	Operator *rest.Config
	// Namespace, unless empty, is all that the manager sees.
	Namespace string
}

// verifier is one call of Run.
type verifier struct {
	Options
	shared  lane.Options
	workers []*worker
	samples []*sample
	// deadline is zero without a time limit.
	deadline time.Time

	mu    sync.Mutex
	notes []string
}

// worker has a lane to itself.
type worker struct {
	*lane.Lane
	// settled is a life that a case has left as it found it, and that the next may go on with.
	settled *life
}

// Run verifies the reconcilers that setup adds to a manager. It calls setup once for each server, and runs a case on
// each at a time. It deletes what the cases make, but leaves the CRDs and the samples' namespaces.
//
// An error means that it could not do its work. What it has found is in the report.
func Run(
	ctx context.Context,
	servers []Server,
	setup func(manager.Manager) error,
	opts Options,
) (_ *Report, err error) {
	began := time.Now()
	if len(servers) == 0 {
		return nil, errors.New("there is no API server to verify on: pass at least one")
	}
	v := &verifier{Options: opts.withDefaults(servers[0])}
	if opts.TimeLimit > 0 {
		v.deadline = began.Add(opts.TimeLimit)
	}
	for _, acceptance := range opts.Accept {
		if err := acceptance.validate(); err != nil {
			return nil, err
		}
	}
	files, err := v.readInput()
	if err != nil {
		return nil, err
	}
	relay, err := lane.NewRelay()
	if err != nil {
		return nil, err
	}
	defer relay.Close()
	v.shared = lane.Options{
		Setup: setup, Scheme: v.Scheme, Log: v.Log, Timeout: v.RunTimeout,
		Relay: relay, Rights: &rights.Recorder{}, Secrets: &redact.Secrets{},
	}
	for _, answer := range opts.Exec {
		v.shared.Answers = append(v.shared.Answers, standin.Answer(answer))
	}
	defer func() { err = redact.Error(v.shared.Secrets, errors.Join(err, v.stopWorkers(ctx))) }()
	if err := v.start(ctx, servers, files); err != nil {
		return nil, err
	}
	report, err := v.verify(ctx, servers[0])
	if err != nil {
		return nil, err
	}
	report.Seconds = time.Since(began).Round(time.Millisecond).Seconds()
	return report, nil
}

func (o Options) withDefaults(server Server) Options {
	o.Namespace = cmp.Or(o.Namespace, server.Namespace, "default")
	o.RunTimeout = cmp.Or(o.RunTimeout, 2*time.Minute)
	if o.Scheme == nil {
		o.Scheme = runtime.NewScheme()
		utilruntime.Must(clientgoscheme.AddToScheme(o.Scheme))
	}
	if o.Log.GetSink() == nil {
		o.Log = logr.New(noLog{})
	}
	if o.Progress == nil {
		o.Progress = func(string, int, int) {}
	}
	if o.Repeat == nil {
		o.Repeat = func(string) string { return "" }
	}
	return o
}

// noLog is a sink that drops all. A manager that is given no sink takes the process's.
type noLog struct{}

func (noLog) Init(logr.RuntimeInfo)            {}
func (noLog) Enabled(int) bool                 { return false }
func (noLog) Info(int, string, ...any)         {}
func (noLog) Error(error, string, ...any)      {}
func (n noLog) WithValues(...any) logr.LogSink { return n }
func (n noLog) WithName(string) logr.LogSink   { return n }

// start prepares each server, starts its manager, and finds the samples.
func (v *verifier) start(ctx context.Context, servers []Server, files []file) error {
	definitions, err := v.definitions(files)
	if err != nil {
		return err
	}
	for _, server := range servers {
		if err := install(ctx, server.Admin, definitions); err != nil {
			return err
		}
		if err := v.addWorker(ctx, server); err != nil {
			return err
		}
	}
	v.samples, err = v.findSamples(files)
	if err != nil {
		return err
	}
	for _, server := range servers {
		if err := v.makeNamespaces(ctx, server.Admin); err != nil {
			return err
		}
	}
	for _, w := range v.workers {
		w.Start()
	}
	return nil
}

func (v *verifier) addWorker(ctx context.Context, server Server) error {
	opts := v.shared
	opts.Namespace = server.Namespace
	added, err := lane.New(ctx, server.Admin, cmp.Or(server.Operator, server.Admin), opts)
	if err == nil {
		v.workers = append(v.workers, &worker{Lane: added})
	}
	return err
}

func (v *verifier) stopWorkers(ctx context.Context) (err error) {
	for _, w := range v.workers {
		err = errors.Join(err, w.Stop(ctx))
	}
	v.workers = nil
	return err
}

// verify goes through the stages.
func (v *verifier) verify(ctx context.Context, first Server) (*Report, error) {
	if err := v.liveCleanly(ctx); err != nil {
		return nil, err
	}
	cases, err := v.plan()
	if err != nil {
		return nil, err
	}
	if err := v.runCases(ctx, cases); err != nil {
		return nil, err
	}
	sightings, err := v.confirm(ctx, cases)
	if err != nil {
		return nil, err
	}
	report := v.report(cases, sightings)
	if err := v.checkRights(ctx, first, report); err != nil {
		return nil, err
	}
	v.finish(report)
	return report, nil
}

// job is work for one worker. It calls done for each case that it has dealt with.
type job func(ctx context.Context, w *worker, done func()) error

// spread has the workers do the jobs in order, and stops at the first error.
func (v *verifier) spread(ctx context.Context, stage string, total int, jobs []job) error {
	if len(jobs) == 0 {
		return nil
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	queue := make(chan job, len(jobs))
	for _, j := range jobs {
		queue <- j
	}
	close(queue)
	count := 0
	v.Progress(stage, count, total)
	done := func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		count++
		v.Progress(stage, count, total)
	}
	var working sync.WaitGroup
	for _, w := range v.workers {
		working.Go(func() {
			for j := range queue {
				if err := j(ctx, w, done); err != nil {
					fail(err)
					return
				}
			}
		})
	}
	working.Wait()
	return context.Cause(ctx)
}

func (v *verifier) isLate() bool { return !v.deadline.IsZero() && time.Now().After(v.deadline) }

func (v *verifier) note(format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if note := fmt.Sprintf(format, args...); !slices.Contains(v.notes, note) {
		v.notes = append(v.notes, note)
	}
}
