package ansible_test

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/playloop-io/playloop/events"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

type fields = map[string]any

var (
	shared tc.Shared
	// common is one project for most tests, on the engine that PLAYLOOP_ENGINE names. Each test adds its own roles.
	common struct {
		sync.Once
		dir     string
		project *ansible.Project
		err     error
	}
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	offerSubsets()
	tc.ExamplesNeedTools()
	shared.Main(m)
	if common.project != nil {
		common.project.Close()
	}
	_ = os.RemoveAll(common.dir)
}

func commonProject(t *testing.T) *ansible.Project {
	t.Helper()
	tc.NeedsTools(t)
	common.Do(func() {
		if common.dir, common.err = os.MkdirTemp("", "project"); common.err == nil {
			common.project, common.err = ansible.Open(context.Background(), ansible.Config{Dir: common.dir, Env: []string{"ANSIBLE_GATHERING=explicit"}})
		}
	})
	tc.Must(t, common.err)
	return common.project
}

// role adds a role to the common project. More files are given as pairs of name and content.
func role(t *testing.T, tasks string, more ...string) *ansible.Play {
	t.Helper()
	project, name := commonProject(t), "r"+rand.String(8)
	files := map[string]string{"tasks/main.yml": strings.TrimPrefix(tasks, "\n")}
	for i := 0; i < len(more); i += 2 {
		files[more[i]] = strings.TrimPrefix(more[i+1], "\n")
	}
	tc.Must(t, os.CopyFS(filepath.Join(common.dir, "roles", name), os.DirFS(tc.Folder(t, files))))
	return project.Role(name)
}

func playbook(t *testing.T, content string) *ansible.Play {
	t.Helper()
	project, name := commonProject(t), "p"+rand.String(8)+".yml"
	tc.Must(t, os.WriteFile(filepath.Join(common.dir, name), []byte(strings.TrimPrefix(content, "\n")), 0o600))
	return project.Playbook(name)
}

func open(ctx context.Context, t *testing.T, cfg ansible.Config) *ansible.Project {
	t.Helper()
	tc.NeedsTools(t)
	cfg.Env = append(cfg.Env, "ANSIBLE_GATHERING=explicit")
	project, err := ansible.Open(ctx, cfg)
	tc.Must(t, err)
	t.Cleanup(project.Close)
	return project
}

type outcome struct {
	runner.Result
	*reconcilertest.Recorder
	err error
}

func run(t *testing.T, play runner.Runner, req runner.Request) outcome {
	t.Helper()
	seen := &reconcilertest.Recorder{}
	if req.Observer = events.Multi(seen, req.Observer); req.Object == nil {
		req.Object = tc.Widget("default", "w", nil)
	}
	res, err := play.Run(t.Context(), req)
	if err != nil {
		t.Log(err)
	}
	return outcome{res, seen, err}
}

func withSpec(spec fields) runner.Request {
	return runner.Request{Object: tc.Widget("default", "w", spec)}
}

// inCluster creates a Widget in a new namespace, and returns a request with a gateway session for it.
func inCluster(t *testing.T, spec fields) (runner.Request, client.Client) {
	t.Helper()
	server := shared.Get(t)
	admin, obj := server.Client(t), tc.Widget(server.Namespace(t), "w", spec)
	tc.Must(t, admin.Create(t.Context(), obj))
	host, err := cluster.New(server.Config)
	tc.Must(t, err)
	gate, err := gateway.New(host, gateway.Options{})
	tc.Must(t, err)
	t.Cleanup(gate.Close)
	session, err := gate.Open(t.Context(), obj)
	tc.Must(t, err)
	t.Cleanup(session.Close)
	return runner.Request{Object: obj, Cluster: session}, admin
}

func python(t *testing.T, code string) string {
	t.Helper()
	tc.NeedsTools(t)
	out, err := exec.CommandContext(t.Context(), "python3", "-c", code).Output()
	tc.Must(t, err)
	return strings.TrimSpace(string(out))
}

func before219(t *testing.T) bool {
	return python(t, "from ansible.release import __version__ as v; print(int(v.split('.')[1]) < 19)") == "True"
}
