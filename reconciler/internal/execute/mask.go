package execute

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/runner"
)

// masked returns res without the values of Secrets, and without its outputs, which are never stored or logged.
func masked(secrets redact.Masker, res runner.Result) runner.Result {
	res.Message, res.Outputs = secrets.Mask(res.Message), nil
	if secrets.Mask(res.Reason) != res.Reason { // stars are no valid reason
		res.Reason = ""
	}
	res.Conditions = slices.Clone(res.Conditions)
	for i := range res.Conditions {
		res.Conditions[i].Message = secrets.Mask(res.Conditions[i].Message)
	}
	// They may be of any Go type here. What has no JSON form is refused later.
	var conditions []map[string]any
	encoded, _ := json.Marshal(res.Status["conditions"])
	if err := json.Unmarshal(encoded, &conditions); err == nil && conditions != nil {
		for _, condition := range conditions {
			if message, ok := condition["message"].(string); ok {
				condition["message"] = secrets.Mask(message)
			}
		}
		res.Status = maps.Clone(res.Status)
		res.Status["conditions"] = conditions
	}
	return res
}
