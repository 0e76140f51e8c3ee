// Command ansible-operator runs a project that was written for Operator SDK's binary of that name.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/spf13/pflag"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/playloop-io/playloop/reconciler/watches"
)

const usage = `Usage: ansible-operator COMMAND [FLAGS]

  run      run the operator
  check    validate the watches file, its roles and its playbooks, with no cluster
  diff     show what a run for one object would change, and change nothing
  version  print the version

"ansible-operator run --help" lists the flags.`

func main() {
	command, args := splitCommand(os.Args[1:])
	switch err := dispatch(ctrl.SetupSignalHandler(), command, args); {
	case err == nil, errors.Is(err, pflag.ErrHelp):
	case errors.Is(err, errChanges):
		os.Exit(1)
	case command == "diff": // as with kubectl diff, 1 is for changes
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	default:
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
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

func dispatch(ctx context.Context, command string, args []string) error {
	switch command {
	case "run", "check":
		f, err := parseFlags(command, args, nil)
		if err != nil {
			return err
		}
		if command == "check" {
			return check(ctx, f)
		}
		return run(ctx, f)
	case "diff":
		return diff(ctx, args)
	case "version":
		version, commit := buildInfo()
		fmt.Printf("ansible-operator version: %q, commit: %q, library: \"playloop\", go version: %q, GOOS: %q, GOARCH: %q\n",
			version, commit, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		return nil
	case "", "help", "-h", "--help":
		fmt.Println(usage)
		return nil
	}
	return fmt.Errorf("there is no command %q\n\n%s", command, usage)
}

func check(ctx context.Context, f *flags) error {
	ctx = withPlainLog(ctx)
	project, err := f.openProject(ctx)
	if err != nil {
		return err
	}
	defer project.Close()
	if err := watches.Check(ctx, f.watchesFile, project); err != nil {
		return err
	}
	fmt.Println(f.watchesFile + ": no problems")
	return nil
}

func withPlainLog(ctx context.Context) context.Context {
	return logr.NewContext(
		ctx,
		funcr.New(func(_, line string) { fmt.Fprintln(os.Stderr, line) }, funcr.Options{LogInfoLevel: new("")}),
	)
}
