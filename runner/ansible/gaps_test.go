package ansible_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner/ansible"
)

func TestWhatCutsAPlayShort(t *testing.T) {
	folders := regexp.MustCompile(`roles/[^/]+/tasks/`)
	refusing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }))
	defer refusing.Close()
	for name, c := range map[string]struct {
		play *ansible.Play
		want []string
	}{
		"nothing": {play: role(t, `
- {name: Skipped, meta: end_play, when: false}
- {name: Answers, command: "false", failed_when: "1 == 2"}
- {name: Works, command: "true", failed_when: false}
- requeue_after: {time: 1h}
- meta: flush_handlers`)},
		"failures that are tolerated": {role(t, `
- {name: Probe, fail: {}, ignore_errors: true}
- {name: Probe, fail: {}, ignore_errors: true}
- {name: Hidden, command: "false", failed_when: false}
- block: [fail: {}]
  rescue: [playloop.core.result: {incomplete: no DNS}]`), []string{
			"no DNS", `the task "Probe" (main.yml) failed`, `the task "Probe" (main.yml:2) failed`,
			`the task "Hidden" (main.yml) failed`, `the task "fail" (main.yml:4) failed`,
		}},
		"a refusal by a web server": {
			role(t, "- {name: Ask, uri: {url: "+refusing.URL+", use_proxy: false}, failed_when: false}"), []string{`the task "Ask" (main.yml) failed`},
		},
		"the end of the play": {
			role(t, "- {name: Idle, meta: end_play}\n- debug: {}"), []string{`the task "Idle" (main.yml) ended the run early`},
		},
		"the end of the host, in a loop": {
			role(t, "- {include_tasks: each.yml, loop: [1, 2, 3]}", "tasks/each.yml", "- {name: Stop, meta: end_host, when: item == 2}"),
			[]string{`the task "Stop" (each.yml) ended the run early, at its visit number 2`},
		},
		"tags": {
			role(t, "- {debug: {}, tags: a}").With(ansible.Options{Tags: []string{"a"}, SkipTags: []string{"b"}}),
			[]string{"only a part of the play ran, because of --tags=a --skip-tags=b"},
		},
		"a play with no hosts": {
			playbook(t, "- {name: First, hosts: nobody}\n- {hosts: localhost}"), []string{`the play "First" had no hosts`},
		},
	} {
		out := run(t, c.play, withSpec(nil))
		tc.Must(t, out.err)
		if got := folders.ReplaceAllString(strings.Join(out.WhyIncomplete(), "\n"), ""); got != strings.Join(c.want, "\n") {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
}
