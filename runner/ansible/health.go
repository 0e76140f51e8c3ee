package ansible

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/runner/internal/subprocess"
)

// Healthz is a healthz.Checker for the manager's AddHealthzCheck. It fails for what stops every run and the
// project cannot mend: Ansible or the project's folder is gone, the temporary files cannot be had again, or the
// engine [Warm] was demanded and keeps failing to start. One log line says why, since a probe's answer does not.
// A full disk does not fail it, as a restart would not help, and nor does a fallback to the process engine.
func (p *Project) Healthz(*http.Request) error {
	err := p.unmendable()
	wasFailing := p.unhealthy.Swap(err != nil)
	if err != nil && !wasFailing {
		log.FromContext(p.ctx).Error(err, "The Ansible project cannot mend itself, and fails its health check")
	}
	return err
}

func (p *Project) unmendable() error {
	if p.ctx.Err() != nil {
		return errClosed
	}
	if _, err := p.scratch.restore(); errors.Is(err, subprocess.ErrFolderTaken) || errors.Is(err, errSourceLost) {
		return err
	} else if err != nil {
		return nil // it may pass, and what follows would only be its consequences
	}
	for _, path := range []string{p.ansible.executable, p.ansible.python, p.dir} {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s is gone, and no role can run without it", path)
		}
	}
	if p.warm != nil {
		return p.warm.lost()
	}
	return nil
}
