// Command demo runs examples/website against a throw-away cluster. Start it with make demo or make playground.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/playloop-io/playloop/internal/testing/testcluster"
)

const example = "examples/website"

// rollOut stands among the commands for the moment at which the Pods come up.
const rollOut = "This cluster has no nodes, so the demo reports the Pods as available"

var tour = []struct {
	title    string
	commands []string
}{
	{"Creating a Website: Ready waits for the Deployment", []string{
		"apply -f " + example + "/config/sample.yaml",
		"wait --for=condition=Ready=False --timeout=3m website/hello",
		"get websites,configmaps,deployments,services,poddisruptionbudgets --field-selector=metadata.name=hello",
		rollOut,
		"wait --for=condition=Ready --timeout=3m website/hello",
		"get website/hello",
	}},
	{"Editing it: with one replica the role makes no PodDisruptionBudget, so that is pruned", []string{
		`patch website/hello --type=merge --patch={"spec":{"replicas":1}}`,
		"wait --for=delete --timeout=3m poddisruptionbudget/hello",
		rollOut,
		"wait --for=condition=Ready --timeout=3m website/hello",
		"get events --field-selector=reason=Pruned",
	}},
	{"Deleting it: the cleanup role runs, and the children are collected", []string{
		"delete --timeout=3m website/hello",
		"wait --for=delete --timeout=3m configmap/hello deployment/hello service/hello",
		"get configmap/hello-archive",
	}},
}

func main() {
	stay := flag.Bool("stay", false, "leave the cluster and the operator running until Ctrl-C")
	flag.Parse()
	ctrl.SetLogger(logr.Discard())
	if err := demo(ctrl.SetupSignalHandler(), *stay); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func demo(ctx context.Context, stay bool) error {
	dir, err := os.MkdirTemp("", "playloop-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	say("Building " + example)
	binary, err := testcluster.Build("./"+example, dir)
	if err != nil {
		return err
	}
	say("Starting etcd, kube-apiserver and the garbage collector on loopback")
	cluster, err := testcluster.Start(
		testcluster.Options{CRDs: []string{example + "/config/crd.yaml"}, GarbageCollector: true},
	)
	if err != nil {
		return err
	}
	defer cluster.Stop()
	env := append(os.Environ(), "KUBECONFIG="+cluster.Kubeconfig, "KUBECACHEDIR="+dir, "ANSIBLE_GATHERING=explicit")

	say("Starting the operator")
	ctx, stop := context.WithCancelCause(ctx)
	operator := exec.CommandContext(ctx, binary)
	logs, logWriter := io.Pipe()
	operator.Env, operator.Stderr, operator.WaitDelay = env, logWriter, time.Minute
	operator.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for us to pass on
	operator.Cancel = func() error { return operator.Process.Signal(syscall.SIGTERM) }
	exited := make(chan struct{})
	go showTasks(logs)
	go func() {
		defer close(exited)
		stop(fmt.Errorf("the operator exited: %w", operator.Run()))
	}()
	defer func() {
		say("Stopping everything")
		stop(nil)
		<-exited
	}()

	if stay {
		kubectl, _ := exec.LookPath("kubectl") // the cluster would not have started without it
		say(
			fmt.Sprintf(
				"Ready. In another terminal:\n\n  export KUBECONFIG=%s PATH=\"%s:$PATH\"\n  kubectl apply -f %s/config/sample.yaml\n  kubectl get websites\n\nCtrl-C stops it all.",
				cluster.Kubeconfig,
				filepath.Dir(kubectl),
				example,
			),
		)
		fmt.Println("This cluster has no nodes, so every Deployment is reported as available after some seconds.")
		rollOut := func(ctx context.Context) { _ = cluster.RollOut(ctx) } // the next try follows
		wait.UntilWithContext(ctx, rollOut, 5*time.Second)
		if context.Cause(ctx) == ctx.Err() { //nolint:errorlint // a signal, and not the operator's exit
			return nil
		}
		return context.Cause(ctx)
	}
	return takeTour(ctx, cluster, env)
}

func takeTour(ctx context.Context, cluster *testcluster.Cluster, env []string) error {
	for _, step := range tour {
		say(step.title)
		for _, command := range step.commands {
			if command == rollOut {
				fmt.Println("#", rollOut)
				if err := cluster.RollOut(ctx); err != nil {
					return err
				}
				continue
			}
			fmt.Println("$ kubectl", command)
			kubectl := exec.CommandContext(ctx, "kubectl", strings.Fields(command)...)
			kubectl.Env, kubectl.Stdout, kubectl.Stderr = env, os.Stdout, os.Stderr
			if err := kubectl.Run(); ctx.Err() != nil {
				return context.Cause(ctx)
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// showTasks prints what matters of the operator's log.
func showTasks(logs io.Reader) {
	lines := bufio.NewScanner(logs)
	for lines.Buffer(nil, 1<<20); lines.Scan(); {
		var line struct{ Msg, Name, Task, Outcome, Took, Cause, Message, Error, Reason string }
		switch err := json.Unmarshal(lines.Bytes(), &line); {
		case err != nil:
			fmt.Println(lines.Text())
		case line.Msg == "Run started":
			fmt.Printf("    [%s] run started, cause: %s\n", line.Name, line.Cause)
		case line.Msg == "Task finished":
			fmt.Printf("    [%s]   %-8s %s (%s)\n", line.Name, line.Outcome, line.Task, line.Took)
		case line.Msg == "Run ended":
			fmt.Printf("    [%s] run ended: %s %s\n", line.Name, line.Outcome, line.Message)
		case line.Error+line.Reason != "":
			fmt.Printf("    %s: %s\n", line.Msg, line.Error+line.Reason)
		}
	}
}

func say(what string) { fmt.Printf("\n== %s\n", what) }
