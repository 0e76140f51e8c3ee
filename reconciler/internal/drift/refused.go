package drift

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// IsRefused reports an object that should be watched, and that the operator may not watch.
func (w *Watches) IsRefused(key inventory.Key) (refused bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, namespace := range []string{"", key.Namespace} {
		i := w.informers[scope{key.Resource, namespace}]
		if i == nil {
			continue
		}
		if !i.forbidden.Load() {
			return false
		}
		refused = true
	}
	return refused
}

// MissingRules returns the RBAC rules without which the changes to a run's children go unseen.
func (t *Tracker) MissingRules(run inventory.Inventory) (rules []string) {
	for key, e := range run.Entries {
		if !run.IsIncidental(e) && run.InterestIn(e) == inventory.Content && t.watches.IsRefused(key) {
			rules = append(rules, ruleToWatch(key.Resource))
		}
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}

func ruleToWatch(resource schema.GroupResource) string {
	return fmt.Sprintf(`{apiGroups: [%q], resources: [%q], verbs: ["list", "watch"]}`, resource.Group, resource.Resource)
}
