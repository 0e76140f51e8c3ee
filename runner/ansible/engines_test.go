package ansible_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/events"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

// observed is all of a run that an engine must not change.
type observed struct {
	Events, Children []string
	Outputs          fields
	Counts           map[string]events.Counts
	Err              string
}

func observe(t *testing.T, play *ansible.Play) (o observed) {
	req, admin := inCluster(t, nil)
	got := run(t, play, req)
	anonymous := strings.NewReplacer(req.Object.GetNamespace(), "NAMESPACE")
	o.Outputs, o.Counts, o.Err = got.Outputs, got.Summary.Hosts, fmt.Sprint(got.err)
	for _, event := range got.Events() {
		switch event := event.(type) {
		case events.TaskStarted:
			o.Events = append(o.Events, fmt.Sprint("start ", event.Task))
		case events.TaskFinished:
			o.Events = append(o.Events, anonymous.Replace(fmt.Sprint(event.Task, event.Host, " ", event.Outcome, " ", event.Item, " ", event.Message)))
			if last := len(o.Events) - 1; event.Host == "one" && strings.Contains(o.Events[last-1], "}two ") { // hosts finish in any order
				o.Events[last-1], o.Events[last] = o.Events[last], o.Events[last-1]
			}
		}
	}
	var children corev1.ConfigMapList
	tc.Must(t, admin.List(t.Context(), &children, client.InNamespace(req.Object.GetNamespace())))
	for _, child := range children.Items {
		o.Children = append(o.Children, fmt.Sprint(child.Name, child.Data, len(child.OwnerReferences)))
	}
	return o
}

func TestBothEnginesGiveTheSameResults(t *testing.T) {
	tc.NeedsTools(t)
	dir := t.TempDir()
	tc.Must(t, os.CopyFS(dir, os.DirFS("testdata/broad")))
	tc.Must(t, os.CopyFS(dir, os.DirFS(tc.Folder(t, map[string]string{"password": "pw", "group_vars/all.yml": "sealed: opened"}))))
	encrypt := exec.CommandContext(t.Context(), "ansible-vault", "encrypt", "--vault-password-file=password", "group_vars/all.yml")
	encrypt.Dir = dir
	tc.Must(t, encrypt.Run())
	options := ansible.Options{Inputs: func(context.Context, runner.Request) (ansible.Inputs, error) {
		return ansible.Inputs{VaultPassword: []byte("pw")}, nil
	}}
	warm := open(t.Context(), t, ansible.Config{Dir: dir, Engine: ansible.Warm})
	process := open(t.Context(), t, ansible.Config{Dir: dir, Engine: ansible.Process})

	for name, landmark := range map[string]string{
		"control.yml": "ok  OPENED", "modules.yml": "set_stats", "hosts.yml": "ONE TWO", "own.yml": "own shadowed 1 2", "cluster.yml": "applied",
	} {
		t.Run(name, func(t *testing.T) {
			want := observe(t, process.Playbook(name).With(options))
			tc.Contains(t, want, landmark) // the play got as far as it should
			tc.Equal(t, observe(t, warm.Playbook(name).With(options)), want)
		})
	}
}

func TestNothingOfOneRunReachesAnother(t *testing.T) {
	play := role(t, `
- assert:
    that:
      - left is undefined and 'cached' not in ansible_facts and 'added' not in groups.all
      - (only_first is defined) == (tenant == 0)
      - not lookup('env', 'LEFT') and not query('fileglob', lookup('env', 'TMPDIR') ~ '/left*')
- set_fact: {left: true, cached: "{{ 1 | leave }}", cacheable: true}
- add_host: {name: added}
- tempfile: {prefix: left}
- kubernetes.core.k8s: {kind: ConfigMap, name: mine, namespace: "{{ meta.namespace }}"}
  register: made
- set_stats:
    data:
      owner: "{{ made.result.metadata.ownerReferences[0].uid }}"
      random: "{{ [lookup('password', '/dev/null'), 1000000000 | random, range(20) | shuffle] | map('string') | list }}"
`, "filter_plugins/leave.py", "import os\nclass FilterModule:\n    def filters(self):\n        return {'leave': lambda v: os.environ.setdefault('LEFT', 'x')}\n")
	var randoms []any
	for batch := range 2 {
		var tenants sync.WaitGroup
		results, requests := make([]outcome, 2), make([]runner.Request, 2)
		for i := range results {
			spec := fields{"tenant": int64(2*batch + i)}
			if batch+i == 0 {
				spec["onlyFirst"] = true
			}
			requests[i], _ = inCluster(t, spec)
			tenants.Go(func() { results[i] = run(t, play, requests[i]) })
		}
		tenants.Wait()
		for i, got := range results {
			tc.Must(t, got.err)
			tc.Equal[any](t, got.Outputs["owner"], string(requests[i].Object.GetUID()))
			for _, value := range got.Outputs["random"].([]any) {
				if slices.Contains(randoms, value) {
					t.Errorf("%v came twice", value)
				}
				randoms = append(randoms, value)
			}
		}
	}
}

func TestTheNextRunSeesAnEditedRoleAndANewCRD(t *testing.T) {
	dir := tc.Folder(t, map[string]string{"roles/r/tasks/main.yml": "- kubernetes.core.k8s_info: {api_version: test.playloop.io/v1, kind: Widget}"})
	play := open(t.Context(), t, ansible.Config{Dir: dir}).Role("r")
	req, _ := inCluster(t, nil)
	tc.Must(t, run(t, play, req).err)
	shared.Get(t).Install(t, tc.Definition("Latecomer"))
	edited := "- {name: Edited, kubernetes.core.k8s: {api_version: test.playloop.io/v1, kind: Latecomer, name: l, namespace: default}}"
	tc.Must(t, os.WriteFile(filepath.Join(dir, "roles/r/tasks/main.yml"), []byte(edited), 0o600))
	tc.Equal(t, run(t, play, req).Tasks(), []string{"Edited: changed"})
}

func TestAParentThatDiesIsReplaced(t *testing.T) {
	dir := tc.Folder(t, map[string]string{"roles/hang/tasks/main.yml": hangs, "roles/ping/tasks/main.yml": "- ping:"})
	earlier := tc.Tree(os.Getpid())
	project, ended := open(t.Context(), t, ansible.Config{Dir: dir, Engine: ansible.Warm}), make(chan error)
	go func() { _, err := project.Role("hang").Run(t.Context(), withSpec(nil)); ended <- err }()
	sleeps := awaitHang(t)
	tree := tc.Tree(os.Getpid())
	parent := slices.IndexFunc(tree, func(p tc.Process) bool { // the tree lists it before its forks
		return strings.Contains(p.Command, "main.py serve") && !strings.HasPrefix(p.Command, "playloop-keeper") &&
			!slices.ContainsFunc(earlier, func(e tc.Process) bool { return e.PID == p.PID })
	})
	tc.Must(t, syscall.Kill(tree[parent].PID, syscall.SIGKILL))
	tc.Contains(t, <-ended, "was killed")
	assertGone(t, sleeps)
	tc.Must(t, run(t, project.Role("ping"), runner.Request{}).err)
}

func TestTheProcessEngineTakesOver(t *testing.T) {
	tc.NeedsTools(t)
	stock, err := exec.LookPath("ansible-playbook")
	tc.Must(t, err)
	dir := tc.Folder(t, map[string]string{
		"roles/r/tasks/main.yml":  "- debug:",
		"future":                  "#!/bin/sh\n[ \"$1\" = --version ] || exec " + stock + " \"$@\"\n" + stock + " --version | sed 's/core 2.[0-9]*/core 2.99/'\n",
		"broken/sitecustomize.py": "import sys\nif sys.orig_argv[2:3] == ['serve']:\n    sys.modules['playloop.warm.child'] = None\n",
	})
	tc.Must(t, os.Chmod(filepath.Join(dir, "future"), 0o700))
	for reason, cfg := range map[string]ansible.Config{
		"knows ansible-core up to": {Dir: dir, Executable: filepath.Join(dir, "future")},
		"failed its self-check":    {Dir: dir, Env: []string{"PYTHONPATH=" + filepath.Join(dir, "broken")}},
	} {
		var lines []string
		cfg.Engine = ansible.Auto
		project := open(logr.NewContext(t.Context(), funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{})), t, cfg)
		tc.Must(t, errors.Join(run(t, project.Role("r"), runner.Request{}).err, run(t, project.Role("r"), runner.Request{}).err))
		if tc.Contains(t, lines, reason); len(lines) != 1 {
			t.Errorf("the log has %q", lines)
		}

		cfg.Engine = ansible.Warm
		forced, err := ansible.Open(t.Context(), cfg)
		if err == nil {
			err = run(t, forced.Role("r"), runner.Request{}).err
			forced.Close()
		}
		tc.Contains(t, err, reason, "choose the engine")
	}
}
