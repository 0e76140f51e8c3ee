package ansible_test

import (
	"fmt"
	"strings"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
)

// Since ansible-core 2.22 a module leaves such values in its result, and only some of what a callback gets is masked.
func TestFailureOfAModuleHidesItsNoLogArguments(t *testing.T) {
	got := run(t, role(t, `
- {login: {password: "{{ 'hunter' ~ 2000 }}"}, ignore_errors: true}
- {login: {password: "{{ 'hunter' ~ 3000 }}"}, loop: [1]}
`, "library/login.py", `
from ansible.module_utils.basic import AnsibleModule
module = AnsibleModule({"password": {"no_log": True}})
module.warn(f"{module.params['password']} is weak")
module.fail_json(msg=f"{module.params['password']} was refused")
`), runner.Request{})
	tc.Contains(t, got.err, "was refused")
	if shown := fmt.Sprint(got.err, got.Events()); strings.Contains(shown, "hunter") {
		t.Error(shown)
	}
}
