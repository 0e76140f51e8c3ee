package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

// operatorAsPID1 runs as in a pod, where the operator's death takes its keepers with it.
func (s *scene) operatorAsPID1(env []string) *tc.Program {
	return shared.Get(s.t).Run(s.t, s.project, append(env, "WATCH_NAMESPACE="+s.ns),
		"unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc",
		shared.Binary(s.t), "run", "--metrics-bind-address=0", "--health-probe-bind-address=0", "--status=standard")
}

func TestTheNextStartRemovesWhatAKilledOperatorLeft(t *testing.T) {
	temp := t.TempDir()
	env := []string{"TMPDIR=" + temp}
	folders := func() []string { found, _ := filepath.Glob(temp + "/playloop-*"); return found }
	kill := func(s *scene, operator *tc.Program) {
		started := tc.Tree(operator.Process.Pid)
		operator.Stop(syscall.SIGKILL)
		s.awaitEnd(started)
	}

	living, dying := newScene(t), newScene(t)
	neighbour := living.operatorAsPID1(env)
	widget, release := living.block(neighbour)
	neighbours := folders()

	inARun := dying.operatorAsPID1(env)
	dying.block(inARun)
	idle := newScene(t)
	beforeAnyRun := idle.operatorAsPID1(env)
	idle.awaitLog(beforeAnyRun, "Starting workers")
	kill(dying, inARun)
	kill(idle, beforeAnyRun)
	left := folders()
	credentials, _ := filepath.Glob(temp + "/*/*/kubeconfig")
	tc.Equal(t, fmt.Sprint(len(left), " folders, ", len(credentials), " kubeconfigs"), "3 folders, 2 kubeconfigs")

	idle.awaitLog(idle.operator(env), "Starting workers")
	for _, folder := range left {
		if _, err := os.Stat(folder); (err == nil) != (folder == neighbours[0]) {
			t.Errorf("the living operator has %v, and looking for %s gives %v", neighbours, folder, err)
		}
	}
	inventories, _ := filepath.Glob(temp + "/ansible-operator/runner/*/*/*/*")
	tc.Equal(t, inventories, []string{temp + "/ansible-operator/runner/test.playloop.io/v1/Widget/" + living.ns})
	release()
	living.Await(widget, "Ready", metav1.ConditionTrue)
	tc.Equal(t, strings.Count(neighbour.Log(), "Run started"), 1)
}

func TestAsPID1AKilledKeeperLeavesNoProcessAndNoZombie(t *testing.T) {
	s := newScene(t)
	operator := s.operatorAsPID1(nil)
	widget, release := s.block(operator)
	keeper := tc.Tree(operator.Process.Pid)[2] // below unshare and the operator
	tc.Contains(t, keeper.Command, "playloop-keeper")
	started := tc.Tree(keeper.PID)
	tc.Must(t, syscall.Kill(keeper.PID, syscall.SIGKILL))
	s.awaitLog(operator, "the process that supervised the run was killed")
	for _, p := range started {
		if now, exists := tc.Inspect(p.PID); exists {
			t.Errorf("%+v is still there", now)
		}
	}
	release()
	s.Await(widget, "Ready", metav1.ConditionTrue)
}
