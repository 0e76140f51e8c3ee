package setup

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/playloop-io/playloop/runner/ansible"
	"github.com/playloop-io/playloop/status"
)

// Flags are those of run. The other commands take them too, so that they see a project as run does.
type Flags struct {
	WatchesFile, LogEvents                 string
	Verbosity, Workers, MaxRuns, ProxyPort int
	InjectOwner, DebugLogs                 bool
	Resync, ShutdownTimeout                time.Duration
	Status                                 status.Policy
	Selector                               labels.Selector

	MetricsAddress, ProbeAddress      string
	MetricsSecure, MetricsRBAC, HTTP2 bool

	LeaderElect                  bool
	LeaderID, LeaderNamespace    string
	LeaseDuration, RenewDeadline time.Duration

	Zap zap.Options

	// OpenProject reads these.
	rolesPath, collectionsPath, ansibleArgs, engine string
}

// ParseFlags reads a command line. A command with flags of its own adds them in more, and then also takes arguments.
func ParseFlags(command string, args []string, more func(*pflag.FlagSet)) (*Flags, error) {
	f := &Flags{}
	set := pflag.NewFlagSet(command, pflag.ContinueOnError)
	set.StringVar(&f.WatchesFile, "watches-file", "./watches.yaml", "the watches file")
	set.StringVar(&f.rolesPath, "ansible-roles-path", "", "where roles are, in place of ANSIBLE_ROLES_PATH")
	set.StringVar(
		&f.collectionsPath,
		"ansible-collections-path",
		"",
		"where collections are, in place of ANSIBLE_COLLECTIONS_PATH",
	)
	set.StringVar(&f.ansibleArgs, "ansible-args", "", "more flags for ansible-playbook")
	set.IntVar(&f.Verbosity, "ansible-verbosity", 2, "Ansible's verbosity, 0 to 7, in place of ANSIBLE_VERBOSITY")
	set.StringVar(
		&f.LogEvents,
		"ansible-log-events",
		"tasks",
		"nothing, tasks (names, outcomes and debug messages) or everything (Ansible's own output too)",
	)
	set.StringVar(&f.engine, "engine", "", "auto, warm or process (default auto)")
	set.BoolVar(&f.InjectOwner, "inject-owner-ref", true, "make each object the owner of what its runs create")
	set.IntVar(&f.ProxyPort, "proxy-port", 0, "the gateway's port on 127.0.0.1 (default a free one)")
	set.DurationVar(&f.Resync, "reconcile-period", 10*time.Hour, "how often a healthy object runs again; 0s means never")
	set.IntVar(&f.Workers, "max-concurrent-reconciles", runtime.NumCPU(), "runs at a time, for each kind")
	set.IntVar(&f.MaxRuns, "max-concurrent-runs", 0, "runs at a time, for all kinds together (default no limit)")
	set.DurationVar(
		&f.ShutdownTimeout,
		"graceful-shutdown-timeout",
		30*time.Second,
		"how long to wait for runs when stopping",
	)
	policy := set.String("status", "legacy", "the conditions to write: legacy, standard or both")
	selector := set.String("selector", "", "handle only the objects with these labels, as one shard with its own leader")

	set.StringVar(&f.MetricsAddress, "metrics-bind-address", ":8443", "where to serve metrics; 0 means nowhere")
	set.BoolVar(&f.MetricsSecure, "metrics-secure", false, "serve metrics over HTTPS")
	set.BoolVar(&f.MetricsRBAC, "metrics-require-rbac", false, "authenticate and authorize requests for metrics")
	set.BoolVar(&f.HTTP2, "enable-http2", false, "allow HTTP/2 for metrics")
	set.StringVar(&f.ProbeAddress, "health-probe-bind-address", ":6789", "where to serve /healthz and /readyz")

	set.BoolVar(&f.LeaderElect, "leader-elect", false, "run only while holding a Lease")
	set.StringVar(&f.LeaderID, "leader-election-id", os.Getenv("OPERATOR_NAME"), "the name of the Lease")
	set.StringVar(&f.LeaderNamespace, "leader-election-namespace", "", "the namespace of the Lease (default the pod's)")
	set.DurationVar(
		&f.LeaseDuration,
		"leader-elect-lease-duration",
		15*time.Second,
		"how long a standby waits for a silent leader",
	)
	set.DurationVar(
		&f.RenewDeadline,
		"leader-elect-renew-deadline",
		10*time.Second,
		"how long a leader tries to renew before it stops",
	)
	set.String("leader-elect-resource-lock", "", "ignored: the lock is a Lease")

	standard := flag.NewFlagSet(command, flag.ContinueOnError)
	f.Zap.BindFlags(standard)
	config.RegisterFlags(standard)
	set.AddGoFlagSet(standard)
	if more != nil {
		more(set)
	}
	set.SetNormalizeFunc(renameOldFlags)
	if err := set.Parse(args); err != nil {
		return nil, err
	}
	if set.NArg() > 0 && more == nil {
		warn("%q has no effect, since %s takes only flags: write --flag=value", set.Arg(0), command)
	}
	number, err := strconv.Atoi(os.Getenv("ANSIBLE_VERBOSITY"))
	if err == nil && !set.Changed("ansible-verbosity") {
		f.Verbosity = number
	}
	if value := os.Getenv("ANSIBLE_DEBUG_LOGS"); value != "" {
		f.DebugLogs, err = strconv.ParseBool(value)
		if err != nil {
			warn("ANSIBLE_DEBUG_LOGS=%q is taken for false: write true or false", value)
		}
	}
	return f, f.validate(*policy, *selector)
}

func warn(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "Warning: "+format+"\n", args...)
}

func renameOldFlags(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	switch name {
	case "metrics-addr":
		name = "metrics-bind-address"
	case "enable-leader-election":
		name = "leader-elect"
	}
	return pflag.NormalizedName(name)
}

func (f *Flags) validate(policy, selector string) (err error) {
	// ansible-operator starts with these values, so a project may have them.
	f.LogEvents = strings.ToLower(f.LogEvents)
	if !slices.Contains([]string{"", "nothing", "tasks", "everything"}, f.LogEvents) {
		warn("--ansible-log-events=%s is taken for tasks: choose nothing, tasks or everything", f.LogEvents)
	}
	if f.Workers < 1 {
		warn("--max-concurrent-reconciles=%d is taken for 1", f.Workers)
		f.Workers = 1
	}
	f.Status = map[string]status.Policy{
		"legacy": status.Legacy(), "standard": status.Standard(), "both": status.Join(status.Legacy(), status.Standard()),
	}[policy]
	f.Selector, err = labels.Parse(selector)
	switch {
	case err != nil:
		return fmt.Errorf("--selector must be a label selector such as shard=a: %w", err)
	case f.Status == nil:
		return fmt.Errorf("--status cannot be %q: choose legacy, standard or both", policy)
	case f.MaxRuns < 0:
		return errors.New("--max-concurrent-runs must be 0 or more")
	case f.MetricsRBAC && !f.MetricsSecure:
		return errors.New("--metrics-require-rbac would send tokens in the clear: add --metrics-secure")
	case f.LeaderElect && f.LeaderID == "":
		return errors.New("--leader-elect needs a name for its Lease: add --leader-election-id")
	}
	return nil
}

// OpenProject starts the Ansible that the flags ask for, with more environment.
func (f *Flags) OpenProject(ctx context.Context, env ...string) (*ansible.Project, error) {
	args, err := splitWords(f.ansibleArgs)
	if err != nil {
		return nil, err
	}
	if f.rolesPath != "" {
		env = append(env, "ANSIBLE_ROLES_PATH="+f.rolesPath)
	}
	if f.collectionsPath != "" {
		env = append(env, "ANSIBLE_COLLECTIONS_PATH="+f.collectionsPath)
	}
	env = append(env, "ANSIBLE_VERBOSITY=0") // Ansible would add it to our -v flags
	return ansible.Open(ctx, ansible.Config{
		Engine: ansible.Engine(f.engine), Env: env, Args: args, OperatorInventory: true,
	})
}
