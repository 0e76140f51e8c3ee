package diff

import (
	"encoding/json"
	"io"
	"strings"

	"github.com/playloop-io/playloop/reconciler"
)

type report struct {
	Changes      []*change  `json:"changes"`
	NotPreviewed []omission `json:"notPreviewed"`
	Objects      []outcome  `json:"objects"`
	// Error has the errors of all objects.
	Error string `json:"error,omitempty"`
}

type omission struct {
	For  identity `json:"for"`
	Task string   `json:"task,omitempty"`
	File string   `json:"file,omitempty"`
	Line int      `json:"line,omitempty"`
	Why  string   `json:"why"`
}

type outcome struct {
	identity
	Outcome string `json:"outcome"`
	Error   string `json:"error,omitempty"`
}

// PrintJSON writes plans as one JSON document, in the form that docs/preview.md describes.
func PrintJSON(w io.Writer, plans ...reconciler.Plan) error {
	all := report{Changes: []*change{}, NotPreviewed: []omission{}, Objects: []outcome{}}
	var failures []string
	for _, plan := range plans {
		object := outcome{identity: identityOf(plan.Object), Outcome: outcomeOf(plan)}
		if plan.Err != nil {
			object.Error = plan.Err.Error()
			failures = append(failures, object.Error)
		}
		all.Objects = append(all.Objects, object)
		all.Changes = append(all.Changes, changesOf(plan)...)
		for _, o := range plan.NotPreviewed {
			all.NotPreviewed = append(all.NotPreviewed, omission{object.identity, o.Task.Name, o.Task.File, o.Task.Line, o.Why})
		}
	}
	all.Error = strings.Join(failures, "\n")
	_, err := w.Write(asJSON(all))
	return err
}

func asJSON(value any) []byte {
	text, _ := json.MarshalIndent(value, "", "  ") // it came from JSON
	return append(text, '\n')
}

// The outcomes of an object.
const (
	unchanged = "unchanged"
	changed   = "changed"
	unknown   = "unknown" // it shows no change, and something was not previewed
	failed    = "failed"
)

func outcomeOf(plan reconciler.Plan) string {
	switch {
	case plan.Err != nil:
		return failed
	case len(plan.Changes) > 0:
		return changed
	case len(plan.NotPreviewed) > 0:
		return unknown
	}
	return unchanged
}
