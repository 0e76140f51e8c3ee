package ansible_test

import (
	"context"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

func TestOpenRefusesALocaleThatAnsibleWould(t *testing.T) {
	tc.NeedsTools(t)
	_, err := ansible.Open(t.Context(), ansible.Config{Env: []string{"LC_ALL=no_SUCH.UTF-8"}})
	tc.Contains(t, err, "locale")
}

func TestTheConfiguredArgumentsOfSSHFollowOurs(t *testing.T) {
	t.Parallel()
	dir := tc.Folder(t, map[string]string{
		"ansible.cfg":            "[ssh_connection]\nssh_args = -o Compression=no\n",
		"roles/r/tasks/main.yml": `- set_stats: {data: {args: "{{ ansible_ssh_args }}"}}`,
	})
	options := ansible.Options{Inputs: func(context.Context, runner.Request) (ansible.Inputs, error) {
		return ansible.Inputs{PrivateKey: []byte("key")}, nil
	}}
	got := run(t, open(t.Context(), t, ansible.Config{Dir: dir}).Role("r").With(options), runner.Request{})
	tc.Equal(t, got.Outputs, fields{"args": "-o IdentitiesOnly=yes -o Compression=no"})
}
