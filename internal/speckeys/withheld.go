// Package speckeys says what becomes of a spec's keys on their way to a role, for a run and for a check alike.
package speckeys

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/playloop-io/playloop/internal/text"
)

// The ssh plugin takes its host from the last two as well.
var steersAnsible = regexp.MustCompile(`^(ansible_|inventory_hostname|delegated_vars)`)

// WhyWithheld returns "" for a top-level key that reaches the role. The others would
// choose the interpreter or the connection, as extra vars beat all other variables.
func WhyWithheld(key string, keepCase bool, allowed []string) string {
	name := key
	if !keepCase {
		name = SnakeCase(key)
	}
	steers := steersAnsible.MatchString(key) || steersAnsible.MatchString(name)
	if !steers || slices.Contains(allowed, name) || slices.Contains(allowed, key) {
		return ""
	}
	return fmt.Sprintf("spec.%s is withheld from the role, since that variable would control Ansible itself: "+
		"rename it, or have the operator list %s in allowAnsibleVars", text.Cut(key, 200), text.Cut(name, 200))
}
