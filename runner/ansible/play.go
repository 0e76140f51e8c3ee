package ansible

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/internal/subprocess"
)

// Play is a role or a playbook of a project. It is a [runner.Runner].
type Play struct {
	project  *Project
	name     string
	playbook bool
	options  Options
}

// Options tune a [Play].
type Options struct {
	// Vars are the author's own, and may hold templates. They beat the spec,
	// and the request's Vars beat them.
	Vars map[string]any
	// Tags and SkipTags choose tasks, as --tags and --skip-tags do.
	Tags, SkipTags []string
	// Inputs returns the hosts and credentials for one object. By default a play runs on localhost.
	Inputs func(context.Context, runner.Request) (Inputs, error)
	// KeepCase passes the spec's keys as they are. By default replicaCount becomes replica_count, at every depth.
	KeepCase bool
	// AllowAnsibleVars lists the ansible_* variables that a spec may set. Others
	// are withheld with a warning, since they choose the interpreter or the connection.
	AllowAnsibleVars []string
	// TrustTemplates has Jinja in the object evaluated. Whoever may edit the
	// object can then run any command with the operator's rights.
	TrustTemplates bool
	// Verbosity is the number of -v flags.
	Verbosity int
	// Transcript also sends what ansible-playbook would print, as Output
	// events. With verbosity that has whole results, and so secrets that the gateway never saw.
	Transcript bool
}

// Role returns a role: a name in the project's roles/ or on the roles path, a
// path, or namespace.collection.role. [Play.Validate] says if there is none.
func (p *Project) Role(name string) *Play { return &Play{project: p, name: name} }

// Playbook returns a playbook, by its path in the project or an absolute one.
func (p *Project) Playbook(path string) *Play { return &Play{project: p, name: path, playbook: true} }

// With returns the same role or playbook with other options.
func (p *Play) With(opts Options) *Play {
	return &Play{project: p.project, name: p.name, playbook: p.playbook, options: opts}
}

// Validate reports a role or playbook that is missing, and options that cannot work.
func (p *Play) Validate() error {
	if _, err := p.locate(); err != nil {
		return err
	}
	if _, err := json.Marshal(p.options.Vars); err != nil {
		return fmt.Errorf("the Vars of %s have no JSON form: %w", p.name, err)
	}
	return nil
}

// Run plays for one object, and returns when all its processes are gone. The end of ctx kills them.
func (p *Play) Run(ctx context.Context, req runner.Request) (runner.Result, error) {
	source, err := p.locate()
	if err != nil {
		return runner.Result{}, err
	}
	project := p.project
	project.busy.RLock()
	defer project.busy.RUnlock()
	if project.ctx.Err() != nil {
		return runner.Result{}, errClosed
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(project.ctx, func() { cancel(errClosed) })()

	workspace, err := subprocess.NewWorkspace(req, project.scratch.path, project.env)
	if err != nil {
		return runner.Result{}, err
	}
	defer workspace.Remove()
	var inventoryFile string
	if project.peer != nil {
		var remove func()
		inventoryFile, remove, err = project.peer.place(req.Object)
		if err != nil {
			return runner.Result{}, err
		}
		defer remove()
	}
	vars, err := p.variables(ctx, req)
	if err != nil {
		return runner.Result{}, err
	}
	for _, warning := range vars.warnings {
		subprocess.Emit(ctx, req, events.Warning{Message: warning})
	}
	args, err := p.prepare(ctx, req, vars.layers, source, workspace, inventoryFile)
	if err != nil {
		return runner.Result{}, err
	}
	results := newResultFile(workspace)
	project.discovery.lend(workspace)
	progress := &progress{
		project: project, workspace: workspace, transcript: p.options.Transcript,
		mask: redact.For(req.Mask, req.Cluster), preview: newPreview(req, workspace),
	}
	job := subprocess.Job{Request: req, Args: args, Workspace: workspace, Dir: project.dir, Inspect: progress.inspect}
	outcome, err := job.Run(ctx, project.launcher(source))
	if err == nil || ctx.Err() != nil {
		err = failure.Explain(progress.verdict(ctx, outcome))
	}
	if warning := vars.spec.lossWarning(progress.lostKeys); warning != "" {
		subprocess.Emit(ctx, req, events.Warning{Message: warning})
	}
	if !req.Preview { // it may have seen kinds that it has only pretended to define
		project.discovery.collect(workspace, err == nil)
	}

	res := outcome.Reply.Result()
	res.Summary = progress.summary
	res.Pending = res.Pending && req.Finalizer != ""
	if res.Pending {
		res.Message = "The cleanup has asked to run again"
	}
	if ctx.Err() == nil || err == nil { // what the role had said does not explain an interruption
		res, err = results.addTo(res, err, progress.mask)
	}
	res.Warnings = p.withheldWarnings(req.Object)
	res.Incomplete = append(res.Incomplete, progress.whyIncomplete()...)
	res.NotPreviewed = progress.omissions()
	res.ReachedEnd = res.RequeueAfter > 0 // an early end is among the gaps
	return res, err
}

// prepare writes the run's files, and returns the command line. No text of the object is on it.
func (p *Play) prepare(
	ctx context.Context,
	req runner.Request,
	layers []layer,
	source source,
	w *subprocess.Workspace,
	inventoryFile string,
) ([]string, error) {
	inputs, err := p.inputs(ctx, req)
	if err != nil {
		return nil, err
	}
	hostArgs, err := p.project.writeInputs(ctx, inputs, w, inventoryFile)
	if err != nil {
		return nil, err
	}
	args := append([]string{p.project.ansible.executable}, hostArgs...)
	for _, layer := range layers {
		args = append(args, "--extra-vars=@"+w.Write(layer.file, layer.content...))
	}
	for _, tag := range p.options.Tags {
		args = append(args, "--tags="+tag)
	}
	for _, tag := range p.options.SkipTags {
		args = append(args, "--skip-tags="+tag)
	}
	if !p.project.ansible.SetsForceHandlers {
		// A retry finds nothing left to change, and so would never notify the handlers. A play's own keyword wins.
		args = append(args, "--force-handlers")
	}
	if req.Preview {
		args = append(args, "--check")
	}
	if p.options.Verbosity > 0 {
		args = append(args, "-"+strings.Repeat("v", min(p.options.Verbosity, 7)))
	}
	if p.options.Transcript {
		w.Env = w.Env.With("ANSIBLE_STDOUT_CALLBACK", p.project.ansible.StdoutCallback)
	}
	w.Env = w.Env.With("ANSIBLE_LOCAL_TEMP", filepath.Join(w.Dir, "tmp")).
		With("ANSIBLE_ROLES_PATH", p.project.rolesPath(source))

	playbook := source.playbook
	if playbook == "" {
		play, _ := json.Marshal(
			[]any{map[string]any{"name": source.role, "hosts": inputs.pattern(), "roles": []string{source.role}}},
		)
		playbook = w.Write("playbook.yml", play)
	}
	return append(append(args, p.project.args...), playbook), nil
}
