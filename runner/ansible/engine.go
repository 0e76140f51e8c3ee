package ansible

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/runner/internal/subprocess"
	"github.com/playloop-io/playloop/runner/internal/supervise"
)

// Engine is how plays are run. The results are the same.
type Engine string

const (
	// Auto is Warm where that works. Otherwise it is Process, and one log line says why.
	// A warm engine that fails to start is tried again.
	Auto Engine = "auto"
	// Warm forks each run from a process that has imported Ansible once.
	Warm Engine = "warm"
	// Process starts a stock ansible-playbook for each run.
	Process Engine = "process"
)

// newestWarmMinor is the last ansible-core whose private hooks the warm engine knows.
const newestWarmMinor = 22

// testedReleases are those of make test-matrix. A series stands for all its releases, and a beta only for itself.
var testedReleases = []string{"2.15.", "2.16.", "2.17.", "2.19.", "2.20.", "2.22.0b2"}

func isTested(version string) bool {
	return slices.ContainsFunc(testedReleases, func(release string) bool { return strings.HasPrefix(version, release) })
}

func (p *Project) chooseEngine(engine Engine) error {
	if !slices.Contains([]Engine{Auto, Warm, Process}, engine) {
		return fmt.Errorf("there is no engine %q: choose auto, warm or process", engine)
	}
	var obstacle string
	switch {
	case engine == Process:
		p.engine.set(Process)
		return nil
	case runtime.GOOS != "linux":
		obstacle = "the warm engine needs Linux"
	case p.ansible.minor > newestWarmMinor:
		obstacle = fmt.Sprintf(
			"the warm engine knows ansible-core up to 2.%d, and this is %s (`pip install 'ansible-core<2.%d'` is warm)",
			newestWarmMinor, p.ansible.Version, newestWarmMinor+1)
	default:
		p.warm = newWarmEngine(p, engine == Warm)
		p.engine.set(Warm)
		return nil
	}
	if engine == Warm {
		return fmt.Errorf("%s: choose the engine auto or process", obstacle)
	}
	p.headStart.drop()
	p.fallBack(obstacle)
	return nil
}

func (p *Project) fallBack(reason string) {
	p.engine.set(Process)
	log.FromContext(p.ctx).Info("Warning: Using the process engine, which is slower",
		"cost", "a small role takes about 25 times the time and the CPU", "reason", reason)
}

func (p *Project) launcher(s source) subprocess.Launcher {
	if p.warm == nil || s.playbook != "" && shadowsWarmCollections(s.playbook) {
		return supervise.Run
	}
	return p.warm.launch
}

// shadowsWarmCollections reports a playbook with its own copy of a collection that the warm parent has imported.
func shadowsWarmCollections(playbook string) bool {
	return slices.ContainsFunc([]string{"kubernetes/core", "operator_sdk/util"}, func(collection string) bool {
		return isDir(filepath.Join(filepath.Dir(playbook), "collections", "ansible_collections", collection))
	})
}
