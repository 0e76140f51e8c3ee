package ansible_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

func TestCompiledTemplatesFollowTheProjectsPlugins(t *testing.T) {
	t.Parallel()
	const extension = `from jinja2.ext import Extension
class Own(Extension):
    def preprocess(self, source, *_): return source.replace("WORD", open("word").read())
`
	filter := func(function string) string {
		return "import jinja2, uuid\nclass FilterModule:\n    def filters(self): return {" + function + "}"
	}
	says := func(play *ansible.Play) string {
		got := run(t, play, withSpec(fields{"word": "a"}))
		return fmt.Sprint(got.Outputs["said"], " ", got.err)
	}
	dir := tc.Folder(t, map[string]string{
		"roles/variable/tasks/main.yml": `- set_stats: {data: {said: "{{ word | own }}"}}`,
		"roles/constant/tasks/main.yml": `- set_stats: {data: {said: "{{ {'k': 'a' | own}['k'] | string }}"}}`,
		"roles/extended/tasks/main.yml": `- set_stats: {data: {said: "{{ word }} WORD"}}`,
	})
	env := []string{"PYTHONDONTWRITEBYTECODE=1", "ANSIBLE_FILTER_PLUGINS=" + dir + "/filters", "PYTHONPATH=" + dir}
	warm := open(t.Context(), t, ansible.Config{Dir: dir, Env: env, Engine: ansible.Warm})
	process := open(t.Context(), t, ansible.Config{Dir: dir, Env: env, Engine: ansible.Process})

	write(t, dir, "filters/own.py", filter("'own': lambda value: value + '1'"))
	tc.Equal(t, says(warm.Role("variable")), "a1 <nil>")
	write(t, dir, "filters/own.py", filter("'own': jinja2.pass_context(lambda _, value: value + '2')"))
	tc.Equal(t, says(warm.Role("variable")), "a2 <nil>")
	write(t, dir, "filters/own.py", filter(""))
	tc.Equal(t, says(warm.Role("variable")), says(process.Role("variable")))

	write(t, dir, "filters/own.py", filter("'own': lambda _: uuid.uuid4().hex"))
	if first := says(warm.Role("constant")); first == says(warm.Role("constant")) {
		t.Errorf("a filter of a constant gave %s twice", first)
	}

	write(t, dir, "extension.py", extension)
	write(t, dir, "word", "one")
	extended := open(t.Context(), t, ansible.Config{Dir: dir, Env: append(env, "ANSIBLE_JINJA2_EXTENSIONS=extension.Own")})
	tc.Equal(t, says(extended.Role("extended")), "a one <nil>")
	write(t, dir, "word", "two")
	tc.Equal(t, says(extended.Role("extended")), "a two <nil>")
}

func TestCompiledTemplatesAreKeptUnreadableAndWithinBounds(t *testing.T) {
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	dir := tc.Folder(t, map[string]string{"roles/r/tasks/main.yml": `- set_stats: {data: {said: "{{ text }}"}}`})
	play := open(t.Context(), t, ansible.Config{Dir: dir, Engine: ansible.Warm}).Role("r").With(ansible.Options{TrustTemplates: true})
	keptAfter := func(word string) map[string]string {
		tc.Equal[any](t, run(t, play, withSpec(fields{"text": word + " {{ meta.name }}"})).Outputs["said"], word+" w")
		paths, err := filepath.Glob(tmp + "/*/*/compiled/*")
		tc.Must(t, err)
		kept := map[string]string{}
		for _, path := range paths {
			content, err := os.ReadFile(path)
			if tc.Must(t, err); bytes.Contains(content, []byte(word)) {
				t.Errorf("%s shows the object's text", path)
			}
			kept[path] = string(content)
		}
		return kept
	}

	first := keptAfter("private")
	if len(first) == 0 {
		t.Fatal("nothing was kept")
	}
	tc.Equal(t, keptAfter("private"), first) // a file that was written again would differ

	for path, content := range first {
		changed := []byte(content)
		changed[len(changed)/2] ^= 1
		tc.Must(t, os.WriteFile(path, changed, 0o600))
		first[path] = string(changed)
	}
	for path, content := range keptAfter("private") {
		if content == first[path] {
			t.Errorf("%s was changed, and not written anew", path)
		}
	}

	var large string
	for path := range first {
		large = filepath.Join(filepath.Dir(path), "large")
		tc.Must(t, os.Truncate(path, 0))
	}
	keptAfter("private") // a damaged file is only a miss
	tc.Must(t, os.WriteFile(large, bytes.Repeat([]byte("x"), 32<<20), 0o600))
	if _, stays := keptAfter("another")[large]; stays {
		t.Error("more than 32 MiB are kept")
	}
}

func TestASharedConnectionCarriesNoCredentialOrTrustToAnotherTask(t *testing.T) {
	t.Parallel()
	dir := tc.Folder(t, map[string]string{"play.yml": `
- hosts: localhost
  vars:
    config: "{{ lookup('file', lookup('env', 'KUBECONFIG')) | from_yaml }}"
    own: "{{ lookup('env', 'TMPDIR') }}/own"
  tasks:
    - operator_sdk.util.k8s_status: &status
        {api_version: test.playloop.io/v1, kind: Widget, name: w, namespace: "{{ meta.namespace }}", status: {a: b}}
    - copy: {dest: "{{ own }}.pem", content: "{{ config.clusters[0].cluster['certificate-authority-data'] | b64decode }}"}
    - operator_sdk.util.k8s_status: {<<: *status, ca_cert: "{{ own }}.pem"}
    - operator_sdk.util.k8s_status:
        {<<: *status, ca_cert: "{{ own }}.pem", host: "{{ config.clusters[0].cluster.server }}", api_key: wrong}
      register: token
      ignore_errors: true
    - command: "{{ ansible_playbook_python }} -c \"import certifi, shutil; shutil.copy(certifi.where(), '{{ own }}.pem')\""
    - {operator_sdk.util.k8s_status: {<<: *status, ca_cert: "{{ own }}.pem"}, register: trust, ignore_errors: true}

    - copy: {dest: "{{ own }}.yml", content: "{{ config | to_json }}"}
    - operator_sdk.util.k8s_status: {<<: *status, kubeconfig: "{{ own }}.yml"}
    - copy: {dest: "{{ own }}.yml", content: "{{ config | to_json | replace(config.users[0].user.token, 'wrong') }}"}
    - {operator_sdk.util.k8s_status: {<<: *status, kubeconfig: "{{ own }}.yml"}, register: edited, ignore_errors: true}

    - set_stats: {data: {refused: "{{ [token, trust, edited] | map('string') | map('regex_search', 'token of a run|VERIFY_FAILED') }}"}}
`})
	req, _ := inCluster(t, nil)
	got := run(t, open(t.Context(), t, ansible.Config{Dir: dir, Engine: ansible.Warm}).Playbook("play.yml"), req)
	tc.Must(t, got.err)
	tc.Equal(t, fmt.Sprint(got.Outputs["refused"]), "[token of a run VERIFY_FAILED token of a run]")
}

func TestKeywordsAreInheritedAndFlagsDefaultAsInAnsible(t *testing.T) {
	t.Parallel()
	const tell = `- debug: {msg: "check {{ ansible_check_mode }} diff {{ ansible_diff_mode }}"}
- {command: printenv WHERE, register: where, failed_when: false}
- debug: {msg: "where {{ where.stdout | default('') }}"}
- {fail: {msg: never}, tags: unwanted}
`
	dir := tc.Folder(t, map[string]string{
		"ansible.cfg":                  "[tags]\nskip = unwanted\n",
		"tell.yml":                     tell,
		"roles/leaf/tasks/main.yml":    "- block: [{block: [import_tasks: ../../../tell.yml]}]\n- include_tasks: tell.yml",
		"roles/leaf/meta/main.yml":     "allow_duplicates: true",
		"roles/middle/meta/main.yml":   "{allow_duplicates: true, dependencies: [{role: leaf, environment: {WHERE: middle}}]}",
		"roles/outer/meta/main.yml":    "dependencies: [{role: middle, no_log: true}]",
		"roles/failing/tasks/main.yml": "- block: [fail: {msg: inherited}]",
		"play.yml": `
- hosts: localhost
  roles: [leaf, middle, {role: leaf, check_mode: true}, {role: middle, check_mode: true}, outer, {role: failing, ignore_errors: true}]
  tasks:
    - {block: [import_role: {name: middle}], no_log: true}
    - {include_role: {name: leaf}, no_log: true}
    - include_role: {name: middle, apply: {check_mode: true}}
    - include_tasks: {file: tell.yml, apply: {environment: {WHERE: applied}}}
- hosts: localhost
  ignore_errors: true
  check_mode: true
  roles: [failing, {role: leaf, check_mode: false}]
  tasks:
    - {block: [fail: {msg: the end}], ignore_errors: false}
`,
	})
	want := observe(t, open(t.Context(), t, ansible.Config{Dir: dir, Engine: ansible.Process}).Playbook("play.yml"))
	tc.Contains(t, want, "where middle", "where applied", "ignored  inherited", "failed  the end")
	tc.Equal(t, observe(t, open(t.Context(), t, ansible.Config{Dir: dir, Engine: ansible.Warm}).Playbook("play.yml")), want)
}

func TestTheClientOfAProjectsModuleIsAsItAsksForIt(t *testing.T) {
	t.Parallel()
	play := role(t, "- {clients: {}, register: module}\n- set_stats: {data: {said: '{{ module.said }}'}}", "library/clients.py", `
import io, os, kubernetes, urllib3
def policy(retries):
    configuration = kubernetes.client.Configuration()
    with open(os.environ["KUBECONFIG"], "rb") as file:
        kubernetes.config.load_kube_config(io.BytesIO(file.read()), client_configuration=configuration)
    configuration.retries = retries
    return kubernetes.client.ApiClient(configuration).rest_client.pool_manager.connection_pool_kw["retries"]
`+moduleThatSays("f'retries on {policy(urllib3.Retry(3)) and policy(urllib3.Retry(3, status_forcelist=[503])).status_forcelist}'"))
	req, _ := inCluster(t, nil)
	tc.Equal[any](t, run(t, play, req).Outputs["said"], "retries on [503]")
}

func TestAStrategyMayStartItsTasksItself(t *testing.T) {
	t.Parallel()
	dir := tc.Folder(t, map[string]string{
		"play.yml": "- {hosts: localhost, strategy: own, tasks: [{name: Played, debug: {}}]}",
		"strategy_plugins/own.py": `from ansible.plugins import strategy
from ansible.plugins.strategy import linear
class StrategyModule(linear.StrategyModule):
    with open(strategy.__file__) as file:
        source = file.read().partition("    def _queue_task")[2].partition("\n    def ")[0]
    exec("def _queue_task" + source, vars(strategy), locals())
`})
	tc.Equal(t, run(t, open(t.Context(), t, ansible.Config{Dir: dir}).Playbook("play.yml"), runner.Request{}).Tasks(), []string{"Played: ok"})
}

func TestARunThatGrowsCollectsItsGarbageAsOftenAsAnsibleDoes(t *testing.T) {
	t.Parallel()
	got := run(t, role(t, `
- set_fact: {big: "{{ 'x' * size }}"}
  vars: {size: 50000000}
- set_stats: {data: {threshold: "{{ lookup('threshold') }}"}}
`, "lookup_plugins/threshold.py", `
import gc
from ansible.plugins.lookup import LookupBase
class LookupModule(LookupBase):
    def run(self, *_, **__): return [f"is {gc.get_threshold()[0]}"]
`), runner.Request{})
	tc.Equal[any](t, got.Outputs["threshold"], "is "+python(t, "import gc; print(gc.get_threshold()[0])"))
}

func TestTheWarmEngineServesWhateverPathLeadsToThePython(t *testing.T) {
	t.Parallel()
	interpreter := python(t, "import sys; print(sys.executable)")
	dir := tc.Folder(t, map[string]string{
		"roles/r/tasks/main.yml": "- ping:",
		"playbook": fmt.Sprintf("#!%s/./%s\nimport sys\nfrom ansible.cli.playbook import main\nmain()\n",
			filepath.Dir(interpreter), filepath.Base(interpreter)),
	})
	tc.Must(t, os.Chmod(filepath.Join(dir, "playbook"), 0o700))
	project := open(t.Context(), t, ansible.Config{Dir: dir, Executable: filepath.Join(dir, "playbook"), Engine: ansible.Warm})
	tc.Must(t, run(t, project.Role("r"), runner.Request{}).err)
}
