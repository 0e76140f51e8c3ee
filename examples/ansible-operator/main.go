// Command ansible-operator runs a project that was written for Operator SDK's binary of that name.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/playloop-io/playloop/examples/ansible-operator/internal/check"
	"github.com/playloop-io/playloop/examples/ansible-operator/internal/diff"
	"github.com/playloop-io/playloop/examples/ansible-operator/internal/operator"
	"github.com/playloop-io/playloop/examples/ansible-operator/internal/test"
)

const usage = `Usage: ansible-operator COMMAND [FLAGS]

  run      run the operator
  check    validate the watches file, its roles and its playbooks, with no cluster
  diff     show what runs would change, and change nothing
  test     show that the roles are safe to run again, on a throw-away API server
  version  print the version

"ansible-operator run --help" lists the flags.`

func main() {
	command, args := splitCommand(os.Args[1:])
	err := dispatch(untilSignal(command), command, args)
	switch {
	case err == nil, errors.Is(err, pflag.ErrHelp):
	case errors.Is(err, diff.ErrChanges), errors.Is(err, test.ErrFindings):
		os.Exit(1)
	case command == "diff", command == "test": // 1 is for changes, as with kubectl diff, and for findings
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	default:
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// untilSignal ends at the first signal to stop. A second one ends the process at once, except in test, which
// has API servers to stop and their data to remove.
func untilSignal(command string) context.Context {
	if command != "test" {
		return ctrl.SetupSignalHandler()
	}
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	return ctx
}

// dispatch runs one command. Each has a package under internal, a case here and a line in the usage.
func dispatch(ctx context.Context, command string, args []string) error {
	version, commit := buildInfo()
	switch command {
	case "run":
		return operator.Run(ctx, args, version, commit)
	case "check":
		return check.Run(ctx, args)
	case "diff":
		return diff.Run(ctx, args)
	case "test":
		return test.Run(ctx, args)
	case "version":
		fmt.Printf("ansible-operator version: %q, commit: %q, library: \"playloop\", go version: %q, GOOS: %q, GOARCH: %q\n",
			version, commit, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		return nil
	case "", "help", "-h", "--help":
		fmt.Println(usage)
		return nil
	}
	return fmt.Errorf("there is no command %q\n\n%s", command, usage)
}

// splitCommand also finds run behind its flags, as ansible-operator does.
func splitCommand(args []string) (command string, rest []string) {
	if len(args) == 0 {
		return "", nil
	}
	at := 0
	if strings.HasPrefix(args[0], "-") {
		at = max(0, slices.Index(args, "run"))
	}
	return args[at], slices.Concat(args[:at], args[at+1:])
}
