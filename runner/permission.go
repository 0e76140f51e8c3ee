package runner

import (
	"fmt"

	"github.com/playloop-io/playloop/internal/redact"
)

// PermissionError is a failure that comes from a missing RBAC rule.
type PermissionError struct {
	User, Verb, Group, Resource string
	// Namespace is empty at the cluster scope.
	Namespace string
	// Err is the failure as it was reported.
	Err error
}

func (e *PermissionError) Error() string { return e.Masked(redact.None) }

// Masked is Error, with mask applied to the parts that came from the run.
func (e *PermissionError) Masked(mask func(string) string) string {
	role := "a ClusterRole"
	if e.Namespace != "" {
		role = fmt.Sprintf("a Role in namespace %q", mask(e.Namespace))
	}
	return fmt.Sprintf("missing RBAC: add {apiGroups: [%q], resources: [%q], verbs: [%q]} to %s: %s",
		mask(e.Group), mask(e.Resource), mask(e.Verb), role, redact.Text(redact.Func(mask), e.Err))
}

func (e *PermissionError) Unwrap() error { return e.Err }
