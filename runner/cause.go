package runner

// Cause says why a run happens. Where several coincide, it is the strongest.
type Cause struct {
	Reason Reason `json:"reason,omitempty"`
	// Object names what changed, for [Drift] and [Reference]:
	// "ConfigMap shop/web", or "ClusterRole web" where there is no namespace.
	Object string `json:"object,omitempty"`
}

func (c Cause) String() string {
	if c.Object == "" {
		return string(c.Reason)
	}
	return string(c.Reason) + " of " + c.Object
}

// Reason is the kind of a [Cause].
type Reason string

// The reasons, strongest first.
const (
	Deletion     Reason = "deletion"     // the object is being deleted
	Spec         Reason = "spec"         // the object is new, or was edited
	Requested    Reason = "requested"    // playloop.io/run has a new value, or a pause ended
	Reference    Reason = "reference"    // an object that the last run read has changed
	Drift        Reason = "drift"        // someone else changed or deleted a child
	External     Reason = "external"     // one of the author's own sources fired
	Retry        Reason = "retry"        // the last run failed or was pending
	Startup      Reason = "startup"      // the operator started, and found no new edit
	Confirmation Reason = "confirmation" // pruning needs one more run before it trusts the last
	Resync       Reason = "resync"       // the resync period or Result.RequeueAfter has passed
)
