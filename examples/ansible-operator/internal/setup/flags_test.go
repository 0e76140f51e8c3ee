package setup

import (
	"os/exec"
	"strings"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

func TestAnsibleArgsAreSplitAsPythonDoes(t *testing.T) {
	tc.NeedsTools(t)
	for _, line := range []string{` -e "a=\d \"b\" \\" #c`, `-e ''  a'b "c'"d"\ é\'`, "a\n\tb", `a "b`, `a 'b`, `a\`} {
		words, err := splitWords(line)
		const split = "import shlex, sys; print(*shlex.split(sys.argv[1]), sep='|', end='')"
		want, refused := exec.CommandContext(t.Context(), "python3", "-c", split, line).Output()
		if got := strings.Join(words, "|"); got != string(want) || (err == nil) != (refused == nil) {
			t.Errorf("%s gives %s and %v, and in Python %s", line, got, err, want)
		}
	}
}

func TestAFlagWinsOverItsVariable(t *testing.T) {
	t.Setenv("ANSIBLE_VERBOSITY", "5")
	for args, want := range map[string]int{"": 5, "--ansible-verbosity=2": 2} {
		f, err := ParseFlags("run", strings.Fields(args), nil)
		tc.Must(t, err)
		tc.Equal(t, f.Verbosity, want)
	}
}

func TestARefusedFlagIsNamedWithItsFix(t *testing.T) {
	t.Setenv("OPERATOR_NAME", "")
	for arg, want := range map[string]string{
		"--selector=a=b=c":         "such as shard=a",
		"--status=modern":          "choose legacy, standard or both",
		"--max-concurrent-runs=-1": "0 or more",
		"--metrics-require-rbac":   "add --metrics-secure",
		"--enable-leader-election": "add --leader-election-id",
	} {
		_, err := ParseFlags("run", []string{arg}, nil)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", arg, err, want)
		}
	}
}
