package ansible

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/runner/internal/supervise"
)

const (
	// The pause before a new parent doubles, until one has lived for as long as the longest.
	firstPause, longestPause = time.Second, time.Minute
	// patience is how long a run waits for a warm-up, if the process engine could serve it.
	patience = 30 * time.Second
	// After this many failed starts, an engine that has no fallback fails the health check.
	hopelessStarts = 5
	// A run that a parent died before taking goes to the next, but not for ever.
	maxHandOvers = 3
)

// warmEngine keeps a parent process going from the first run on, and hands runs to it.
// Ansible reads its configuration at import, so each project has its own.
type warmEngine struct {
	project *Project
	forced  bool
	begin   sync.Once
	keeping sync.WaitGroup
	leftOut leftOut // by the latest parent; only keepParents uses it

	mu      sync.Mutex
	current *parent // it serves, warms up, or is the next to start
	// failedStarts counts those since the last good one, and startErr is the latest.
	failedStarts int
	startErr     error
}

func newWarmEngine(project *Project, forced bool) *warmEngine {
	return &warmEngine{project: project, forced: forced, current: newParent()}
}

func (e *warmEngine) launch(ctx context.Context, process supervise.Process) (supervise.Exit, error) {
	e.begin.Do(func() { e.keeping.Go(e.keepParents) })
	defer process.CloseFiles()
	for attempt := 1; ; attempt++ {
		p, err := e.awaitParent(ctx)
		if err != nil {
			return supervise.Exit{}, err
		}
		if p == nil {
			return supervise.Run(ctx, process)
		}
		if exit, err := p.run(ctx, process); !errors.Is(err, errNotTaken) || attempt == maxHandOvers {
			return exit, err
		}
	}
}

// awaitParent returns nil if the process engine is to serve the run.
func (e *warmEngine) awaitParent(ctx context.Context) (*parent, error) {
	e.mu.Lock()
	p, failing := e.current, e.failedStarts > 0
	e.mu.Unlock()
	var impatient <-chan time.Time
	if !e.forced {
		if failing {
			return nil, nil
		}
		impatient = time.After(patience)
	}
	p.hurry()
	select {
	case <-p.ready:
	case <-impatient:
		return nil, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	switch {
	case p.startErr == nil:
		return p, nil
	case e.forced:
		return nil, fmt.Errorf("%w: choose the engine auto or process", p.startErr)
	}
	return nil, nil
}

// keepParents starts one parent after another, until the project is closed.
func (e *warmEngine) keepParents() {
	ctx, pause := e.project.ctx, firstPause
	for p := e.current; ; pause = min(2*pause, longestPause) {
		var readyAt time.Time
		err := e.live(ctx, p, func(patches leftOut) {
			readyAt = time.Now()
			e.noteLeftOut(patches)
			e.noteStart(nil)
			close(p.ready)
		})
		if ctx.Err() != nil { // the same end reaches each run that waits
			close(p.gone)
			return
		}
		// The next one takes its place first, so that no run that is woken here comes back to this one.
		ended := p
		p = newParent()
		e.mu.Lock()
		e.current = p
		e.mu.Unlock()
		if readyAt.IsZero() {
			ended.startErr = fmt.Errorf("the warm engine failed its self-check: %w", err)
			e.noteStart(ended.startErr)
			close(ended.ready)
		} else {
			log.FromContext(ctx).Info("The warm engine's parent has died, and is replaced", "reason", err.Error())
			if time.Since(readyAt) > longestPause {
				pause = firstPause
			}
		}
		close(ended.gone)
		select {
		case <-time.After(pause):
		case <-p.wanted:
		case <-ctx.Done():
			return
		}
	}
}

// live takes the quick self-check for an Ansible that the tests have seen. The thorough one takes some seconds more.
// It compares the engine with untouched Ansible, and leaves out each patch that makes a difference.
func (e *warmEngine) live(ctx context.Context, p *parent, serving func(leftOut)) error {
	if isTested(e.project.ansible.Version) {
		err := p.live(e.project, false, serving)
		if _, failed := errors.AsType[selfCheckError](err); !failed {
			return err
		}
		log.FromContext(ctx).V(1).Info("The warm engine failed its quick self-check", "reason", err.Error())
	}
	return p.live(e.project, true, serving)
}

// noteLeftOut logs no patch that the last parent lacked too.
func (e *warmEngine) noteLeftOut(patches leftOut) {
	for _, name := range slices.Sorted(maps.Keys(patches)) {
		if _, known := e.leftOut[name]; !known {
			log.FromContext(e.project.ctx).Info(
				"Warning: The warm engine leaves out a patch that does not fit this Ansible, and so is a little slower",
				"patch", name, "ansible-core", e.project.ansible.Version, "reason", oneLine(patches[name]))
		}
	}
	e.leftOut = patches
}

// noteStart logs only a change, so a fault that lasts costs one line.
func (e *warmEngine) noteStart(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	project, wasFailing := e.project, e.failedStarts > 0
	e.failedStarts, e.startErr = e.failedStarts+1, err
	switch {
	case err == nil:
		e.failedStarts = 0
		project.engine.set(Warm)
		if wasFailing {
			log.FromContext(project.ctx).Info("The warm engine serves again")
		}
	case wasFailing:
		log.FromContext(project.ctx).V(1).Info("The warm engine still does not start", "reason", err.Error())
	case e.forced:
		project.engine.set(noEngine)
		log.FromContext(project.ctx).Info("The warm engine does not start, and is tried again", "reason", err.Error())
	default:
		project.fallBack(err.Error())
	}
}

// lost returns why no run can be served, if that has gone on for too long to be a passing fault.
func (e *warmEngine) lost() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.forced || e.failedStarts < hopelessStarts || isDiskFull(e.startErr) {
		return nil
	}
	return fmt.Errorf("%w: choose the engine auto or process", e.startErr)
}
