package ansible

import (
	"context"
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/log"
)

// Check reads plays without running them, and needs no cluster. It finds bad
// YAML and Jinja, malformed tasks, and modules, roles, collections and Python
// packages that are missing. Each problem is a [*SourceError], and the result
// joins them all. Names that are templates are not followed, and vaulted
// content is not read.
//
// With the warm engine, it also logs each play and task that will take a slow
// path, and why, to the logger of ctx. Those are no errors.
func (p *Project) Check(ctx context.Context, plays ...*Play) error {
	if _, err := p.scratch.restore(); err != nil {
		return err
	}
	var errs []error
	targets := []map[string]string{}
	for _, play := range plays {
		found, err := play.locate()
		if err != nil {
			errs = append(errs, err)
			continue
		}
		if p.warm != nil && found.playbook != "" && shadowsWarmCollections(found.playbook) {
			p.logSlowPath(ctx, found.playbook, 1,
				"kubernetes.core or operator_sdk.util is in collections/ beside it, so it runs on the process engine")
		}
		targets = append(targets, p.target(found))
	}
	var report struct{ Problems, Warnings, Slow []*SourceError }
	err := p.helper(ctx, "check", map[string]any{"targets": targets, "warm": p.warm != nil}, &report)
	if crash, ok := errors.AsType[*crashError](err); ok { // Open has seen that Ansible works
		err = fmt.Errorf("the check ended early: unless a plugin of the project or a lack of memory did that, "+
			"report a bug in Playloop: %s", crash.lastWords)
	}
	errs = append(errs, err)
	for _, warning := range report.Warnings {
		log.FromContext(ctx).Info(fmt.Sprintf("Warning: %s:%d: %s", p.relative(warning.File), warning.Line, warning.Message))
	}
	for _, slow := range report.Slow {
		p.logSlowPath(ctx, slow.File, slow.Line, slow.Message)
	}
	for _, problem := range report.Problems {
		problem.File, problem.Message = p.relative(problem.File), p.relative(problem.Message)
		errs = append(errs, problem)
	}
	return errors.Join(errs...)
}

// OwnVariables returns the names of the variables that each play sets itself: in vars/, with set_fact or
// register, and in any other way that ranks above a role's defaults. An undeclared key of a spec loses to those,
// and a declared one overrides them. It reads what [Project.Check] reads, and leaves any fault there for it to report.
func (p *Project) OwnVariables(ctx context.Context, plays ...*Play) (map[*Play][]string, error) {
	targets := []map[string]string{}
	for _, play := range plays {
		found, err := play.locate()
		if err != nil {
			return nil, err
		}
		targets = append(targets, p.target(found))
	}
	var names [][]string
	if err := p.helper(ctx, "names", map[string]any{"targets": targets}, &names); err != nil {
		return nil, err
	}
	byPlay := map[*Play][]string{}
	for i, play := range plays {
		byPlay[play] = names[i]
	}
	return byPlay, nil
}

// target is a play as the Python helpers take it.
func (p *Project) target(s source) map[string]string {
	return map[string]string{"playbook": s.playbook, "role": s.role, "rolesPath": p.rolesPath(s)}
}

func (p *Project) logSlowPath(ctx context.Context, file string, line int, reason string) {
	log.FromContext(ctx).Info("Takes a slow path", "at", fmt.Sprintf("%s:%d", p.relative(file), line), "reason", reason)
}
