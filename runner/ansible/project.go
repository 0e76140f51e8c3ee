// Package ansible runs Ansible roles and playbooks as a [runner.Runner].
//
// [Open] a project once, and take its [Project.Role] or [Project.Playbook].
// The object's spec reaches the role as variables, and always as data: Jinja
// in it is never evaluated. It needs ansible-core 2.15 or later, and neither
// ansible-runner nor any other Python package.
package ansible

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/runner/ansible/internal/declared"
	"github.com/playloop-io/playloop/runner/internal/subprocess"
)

//go:embed all:python
var python embed.FS

// Config says where a project is, and what it needs.
type Config struct {
	// Dir is the project's folder, with its roles/ and playbooks. It is used
	// in place, so an edit shows in the next run. The default is the working directory.
	Dir string
	// FS is the project instead of Dir, such as an embed.FS that holds
	// roles/. It is copied to a temporary folder, and read again if that copy is lost.
	FS fs.FS
	// Imports are Python modules that the roles need, such as "kubernetes". Open checks them.
	Imports []string
	// Collections are those that the roles need, such as "kubernetes.core". Open checks them.
	Collections []string
	// Engine runs the plays. The default is what the environment variable
	// PLAYLOOP_ENGINE names, and else [Auto].
	Engine Engine
	// Executable is ansible-playbook, as a path or a name on PATH.
	Executable string
	// Env holds KEY=value entries on top of the operator's environment,
	// such as ANSIBLE_ROLES_PATH or ANSIBLE_GATHERING.
	Env []string
	// Args are more flags for ansible-playbook, the same for every run.
	Args []string
	// OperatorInventory gives inventory_file the path that it has under Operator SDK's
	// ansible-operator, from which some roles take their object's group and kind.
	OperatorInventory bool
}

// Project is a set of roles and playbooks, and the engine that runs them. It is safe for concurrent use.
type Project struct {
	dir      string
	embedded bool
	scratch  *scratch
	args     []string
	env      subprocess.Env
	ansible  installation
	warm     *warmEngine    // nil with the process engine
	peer     *peerInventory // nil without Config.OperatorInventory

	headStart    *headStart // it may be nil
	knownSSHArgs atomic.Pointer[string]
	discovery    discoveryCache
	schemas      *declared.Schemas
	engine       engineGauge
	unhealthy    atomic.Bool // as Healthz last found it

	ctx  context.Context
	stop context.CancelCauseFunc
	busy sync.RWMutex // held for reading by each run
}

var errClosed = errors.New("the Ansible project is closed")

// Open finds Ansible and checks what cfg says the roles need. It takes ctx for
// that, and for its logger. The caller must close the project.
// Open also removes the temporary files that a killed operator has left.
func Open(ctx context.Context, cfg Config) (_ *Project, err error) {
	p := &Project{args: cfg.Args, env: append(os.Environ(), cfg.Env...), embedded: cfg.FS != nil}
	p.schemas = declared.NewSchemas(clock.RealClock{})
	p.scratch, err = newScratch(log.FromContext(ctx))
	if err != nil {
		return nil, err
	}
	p.ctx, p.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	if err := p.unpack(cfg); err != nil {
		return nil, err
	}
	engine := cmp.Or(cfg.Engine, Engine(p.env.Get("PLAYLOOP_ENGINE")), Auto)
	p.ansible, err = p.probe(ctx, cfg, engine)
	if err != nil {
		return nil, err
	}
	p.extendPaths()
	if names := p.env.KubeconfigOverrides(); len(names) > 0 {
		log.FromContext(ctx).Info("Warning: Runs that go through the gateway do not get these variables: "+
			"to reach another cluster, give the task its host or kubeconfig", "variables", names)
	}
	if cfg.OperatorInventory && len(p.ansible.Inventory) == 0 {
		p.peer = newPeerInventory(log.FromContext(ctx))
	}
	if err := p.chooseEngine(engine); err != nil {
		return nil, err
	}
	return p, nil
}

// Close kills the runs in progress at once, so that none overlaps a new
// leader's, and removes the project's temporary files.
func (p *Project) Close() {
	p.stop(errClosed)
	p.busy.Lock()
	defer p.busy.Unlock()
	if p.warm != nil {
		p.warm.keeping.Wait()
	}
	p.headStart.drop()
	p.engine.set(noEngine)
	p.scratch.remove()
}

func (p *Project) unpack(cfg Config) (err error) {
	ours, _ := fs.Sub(python, "python") // the name is valid
	if _, err := p.scratch.unpack("python", ours); err != nil {
		return subprocess.TempError(err)
	}
	site, err := p.scratch.unpack("site", subprocess.PythonSite) // not for each run, since the warm parent needs it
	if err != nil {
		return subprocess.TempError(err)
	}
	p.env = p.env.WithPythonSite(site)
	if cfg.FS != nil {
		if cfg.Dir != "" {
			return errors.New("ansible.Config has both Dir and FS: set one")
		}
		p.dir, err = p.scratch.unpack("project", cfg.FS)
		if err != nil {
			return fmt.Errorf("copying ansible.Config.FS to the temporary folder: %w", err)
		}
		return nil
	}
	p.dir, err = filepath.Abs(cfg.Dir)
	if err != nil {
		return err
	}
	if _, err := os.ReadDir(p.dir); err != nil {
		return fmt.Errorf("ansible.Config.Dir must be the folder that holds roles/ or the playbooks: %w", err)
	}
	return nil
}

func (p *Project) python(name string) string { return filepath.Join(p.scratch.path, "python", name) }

// extendPaths puts our plugins behind those that the user configured.
func (p *Project) extendPaths() {
	util := cmp.Or(p.ansible.Util, p.python("bundled/ansible_collections/operator_sdk/util"))
	collections := []string{p.python("core")}
	if p.ansible.Util == "" {
		collections = append(collections, p.python("bundled"))
	}
	p.env = p.env.
		With("ANSIBLE_COLLECTIONS_PATH", pathList(p.ansible.CollectionsPath, collections...)).
		With("ANSIBLE_LIBRARY", pathList(p.ansible.ModulePath, filepath.Join(util, "plugins", "modules"))).
		// for the short names
		With("ANSIBLE_CALLBACK_PLUGINS", pathList(p.ansible.CallbackPath, p.python("callbacks"))).
		With("ANSIBLE_VARS_PLUGINS", pathList(p.ansible.VarsPath, p.python("vars"))).
		With("ANSIBLE_STDOUT_CALLBACK", "playloop_quiet").
		With("PLAYLOOP_EVENTS", "1")
}

func pathList(first []string, then ...string) string {
	return strings.Join(append(first[:len(first):len(first)], then...), string(os.PathListSeparator))
}

// relative shortens the paths in text to what the author would call them.
func (p *Project) relative(text string) string {
	if p.dir == "/" {
		return text
	}
	return strings.ReplaceAll(text, p.dir+"/", "")
}
