package outside

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

// standIn is every program that setup.sh downloads with. It fails if its command line has $BROKEN in it.
const standIn = `#!/bin/sh
case "${0##*/} $*" in
*"$BROKEN"*) exit 1 ;;
"python3 -m venv"*) mkdir -p "$3/bin" "$3/site"; ln -s "$STAND_IN" "$3/bin/pip"; ln -s "$STAND_IN" "$3/bin/python3" ;;
"python3 -c import sysconfig"*) echo "${0%/*}/../site" ;;
"go install"*envtest*) ln -s "$STAND_IN" "$GOBIN/setup-envtest" ;;
"go env GOOS") echo "$SYSTEM" ;;
"setup-envtest use"*) mkdir -p "$4"; touch "$4/etcd"; echo "$4" ;;
curl*) touch "$6" ;;
"micromamba create"*) mkdir -p "$5/bin" ;;
esac
`

func TestSetupRecordsOnlyWhatItHasInstalled(t *testing.T) {
	for _, c := range []struct{ broken, system, installer, made string }{
		{"curl --fail", "linux", "python3", "bin/kube-controller-manager"},
		{"setup-envtest use", "linux", "python3", "bin/etcd"},
		{"pip install", "linux", "python3", "bin/pip"},
		{"helm@", "darwin", "python3", "bin/etcd"},
		{"micromamba create", "linux", "micromamba", "bin"},
	} {
		t.Run(c.broken, func(t *testing.T) {
			const script = "internal/tools/scripts/setup.sh"
			dir := tc.Folder(t, map[string]string{script: read(t, script), "bin/stand-in": standIn})
			sh(t, dir+"/bin", nil, "chmod +x stand-in; for name in go curl "+c.installer+"; do ln -s stand-in $name; done; "+
				"for name in cat chmod dirname ln mkdir rm touch; do ln -s $(command -v $name); done")
			setup := func(broken string) error {
				cmd := exec.CommandContext(t.Context(), "bash", script)
				cmd.Dir, cmd.Env = dir, []string{"PATH=" + dir + "/bin", "STAND_IN=" + dir + "/bin/stand-in", "SYSTEM=" + c.system, "BROKEN=" + broken}
				out, err := cmd.CombinedOutput()
				t.Logf("%s", out)
				return err
			}
			if setup(c.broken) == nil {
				t.Error("setup.sh has succeeded")
			}
			if c.system == "linux" {
				tc.Must(t, setup("nothing"))
			} else {
				tc.Must(t, setup("curl --fail")) // there is nothing to download for it
			}
			_, err := os.Stat(filepath.Join(dir, ".tools/env", c.made))
			tc.Must(t, err)
			tc.Must(t, setup(" ")) // no program is called again
		})
	}
}
