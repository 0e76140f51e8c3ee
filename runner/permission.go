package runner

import "fmt"

// PermissionError is a failure that comes from a missing RBAC rule.
type PermissionError struct {
	User, Verb, Group, Resource string
	// Namespace is empty at the cluster scope.
	Namespace string
	// Err is the failure as it was reported.
	Err error
}

func (e *PermissionError) Error() string {
	role := "a ClusterRole"
	if e.Namespace != "" {
		role = fmt.Sprintf("a Role in namespace %q", e.Namespace)
	}
	return fmt.Sprintf("missing RBAC: add {apiGroups: [%q], resources: [%q], verbs: [%q]} to %s: %v", e.Group, e.Resource, e.Verb, role, e.Err)
}

func (e *PermissionError) Unwrap() error { return e.Err }
