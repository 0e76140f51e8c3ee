package ansible

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/internal/subprocess"
)

// Inputs are the hosts and credentials of one run. They are written to private files that go with it.
type Inputs struct {
	// Hosts are reached over SSH. They are checked, so they may come from the object.
	Hosts []Host
	// Inventory is the content of an inventory file, in INI or YAML. It can
	// run commands on the operator: take it only from those whom you trust with that.
	Inventory []byte
	// Pattern chooses a role's hosts. The default is all that Hosts and
	// Inventory name, or localhost without either. A playbook has its own.
	Pattern string
	// PrivateKey is an SSH key without a passphrase.
	PrivateKey []byte
	// KnownHosts is the content of a known_hosts file. With one, no other host key is accepted.
	KnownHosts []byte
	// VaultPassword opens what ansible-vault has encrypted.
	VaultPassword []byte
}

// Host is a machine that is reached over SSH.
type Host struct {
	// Address is a DNS name or an IP address.
	Address string
	// Name is what Ansible calls it. The default is the address.
	Name string
	// Port and User default to what ssh would use.
	Port int
	User string
	// Groups are the inventory groups that it is in.
	Groups []string
}

// These reach ssh's command line, where a leading dash would be a flag.
var (
	plainName    = regexp.MustCompile(`^[\w:][\w.:@-]*$`)
	plainPattern = regexp.MustCompile(`^[\w.:,*!&\[\] -]*$`)
)

func (in Inputs) remote() bool { return len(in.Hosts)+len(in.Inventory) > 0 }

func (in Inputs) pattern() string {
	if in.remote() {
		return cmp.Or(in.Pattern, "all")
	}
	return cmp.Or(in.Pattern, "localhost")
}

func (p *Play) inputs(ctx context.Context, req runner.Request) (Inputs, error) {
	if p.options.Inputs == nil {
		return Inputs{}, nil
	}
	in, err := p.options.Inputs(ctx, req)
	if err != nil {
		return in, err
	}
	if !plainPattern.MatchString(in.Pattern) {
		return in, reconcile.TerminalError(
			fmt.Errorf("the host pattern %q is not plain: use names, wildcards and the operators : ! &", short(in.Pattern)),
		)
	}
	for _, host := range in.Hosts {
		for _, name := range append([]string{host.Address, cmp.Or(host.Name, host.Address), cmp.Or(host.User, "default")}, host.Groups...) {
			if !plainName.MatchString(name) {
				return in, reconcile.TerminalError(
					fmt.Errorf(
						"%q cannot be the address, name, user or group of a host: use letters, digits and . : @ _ -",
						short(name),
					),
				)
			}
		}
	}
	return in, nil
}

// writeInputs returns the flags that lead to the files. An inventoryFile is what roles are told that localhost is from.
func (p *Project) writeInputs(
	ctx context.Context, in Inputs, w *subprocess.Workspace, inventoryFile string,
) ([]string, error) {
	// A shared ControlPath would let one object use another's connection.
	w.Env = w.Env.With("ANSIBLE_SSH_CONTROL_PATH_DIR", w.Dir).With("ANSIBLE_SSH_CONTROL_PATH", "")
	// Defaults are inventory variables, which a later inventory or a task can override. Extra vars could not be.
	shared, err := p.sharedVariables(ctx, in, w)
	if err != nil {
		return nil, err
	}
	all := map[string]any{"vars": shared}
	var later []string
	switch {
	case in.remote():
		all["hosts"], all["children"] = inventoryOf(in.Hosts)
		if len(in.Inventory) > 0 {
			later = []string{w.Write("inventory", bytes.TrimPrefix(in.Inventory, []byte("\uFEFF")))}
		}
	case len(p.ansible.Inventory) > 0:
		later = p.ansible.Inventory
	default:
		localhost := p.localhost(filepath.Join(w.Dir, "tmp"))
		if inventoryFile != "" {
			localhost["inventory_file"], localhost["inventory_dir"] = inventoryFile, filepath.Dir(inventoryFile)
		}
		all["hosts"] = map[string]any{"localhost": localhost}
	}
	defaults, err := json.Marshal(map[string]any{"all": all})
	if err != nil {
		return nil, err
	}
	args := []string{"--inventory=" + w.Write("hosts.json", defaults)}
	for _, inventory := range later {
		args = append(args, "--inventory="+inventory)
	}
	if len(in.VaultPassword) > 0 {
		args = append(args, "--vault-password-file="+w.Write("vault-password", in.VaultPassword))
	}
	return args, nil
}

func (p *Project) localhost(tmp string) map[string]any {
	return map[string]any{
		"ansible_connection": "local", "ansible_python_interpreter": p.ansible.python,
		"ansible_remote_tmp": tmp, "ansible_async_dir": tmp,
	}
}

func (p *Project) sharedVariables(ctx context.Context, in Inputs, w *subprocess.Workspace) (map[string]any, error) {
	vars := map[string]any{"ansible_no_target_syslog": true} // modules would log their arguments
	if strings.HasPrefix(p.ansible.Interpreter, "auto") {    // discovery would find the system's Python, and not Ansible's
		vars["ansible_python_interpreter"] = fmt.Sprintf(
			"{{ ansible_playbook_python if ansible_connection | default('') == 'local' else %q }}", p.ansible.Interpreter)
	}
	var options string // the first of an option counts
	if len(in.PrivateKey) > 0 {
		vars["ansible_ssh_private_key_file"] = w.Write("ssh-key", unixLines(in.PrivateKey))
		options += "-o IdentitiesOnly=yes "
	}
	if len(in.KnownHosts) > 0 {
		vars["ansible_ssh_host_key_checking"] = true
		options += fmt.Sprintf(
			`-o StrictHostKeyChecking=yes -o GlobalKnownHostsFile=/dev/null -o 'UserKnownHostsFile="%s"' `,
			w.Write("known-hosts", unixLines(in.KnownHosts)),
		)
	}
	if options != "" {
		configured, err := p.sshArgs(ctx)
		if err != nil {
			return nil, err
		}
		vars["ansible_ssh_args"] = options + configured
	}
	return vars, nil
}

// unixLines mends a key as people paste it: ssh refuses one with CRLF, or without its last line break.
func unixLines(content []byte) []byte {
	return append(bytes.ReplaceAll(bytes.Trim(content, "\uFEFF \r\n"), []byte("\r\n"), []byte("\n")), '\n')
}

func inventoryOf(list []Host) (hosts map[string]any, groups map[string]map[string]map[string]any) {
	hosts, groups = map[string]any{}, map[string]map[string]map[string]any{}
	for _, host := range list {
		name := cmp.Or(host.Name, host.Address)
		vars := map[string]any{"ansible_connection": "ssh", "ansible_host": host.Address}
		if host.Port != 0 {
			vars["ansible_port"] = host.Port
		}
		if host.User != "" {
			vars["ansible_user"] = host.User
		}
		hosts[name] = vars
		for _, group := range host.Groups {
			if groups[group] == nil {
				groups[group] = map[string]map[string]any{"hosts": {}}
			}
			groups[group]["hosts"][name] = nil
		}
	}
	return hosts, groups
}
