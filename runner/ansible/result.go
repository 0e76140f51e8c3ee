package ansible

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strconv"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/internal/subprocess"
)

const maxResults = 4 << 20

// resultFile is where the action playloop.core.result appends its lines. Through
// a file they come from any worker, and whether or not no_log hides the task's result.
type resultFile string

func newResultFile(w *subprocess.Workspace) resultFile {
	path := w.Write("results.jsonl")
	w.Env = w.Env.With("PLAYLOOP_RESULT", path)
	return resultFile(path)
}

func (f resultFile) read() (said subprocess.Reply, err error) {
	file, err := os.Open(string(f))
	if err != nil {
		return said, subprocess.TempError(err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxResults+1))
	if len(content) > maxResults {
		return said, fmt.Errorf("what playloop.core.result was given is over the limit of %d MiB: pass less", maxResults>>20)
	}
	for line := range bytes.Lines(content) {
		err = cmp.Or(err, said.Add(line))
	}
	return said, err
}

// addTo returns the outcome of a play with what its roles have said of it.
func (f resultFile) addTo(res runner.Result, failure error, mask redact.Masker) (runner.Result, error) {
	said, err := f.read()
	if err != nil {
		return res, cmp.Or(failure, err)
	}
	own := said.Result()
	own.Summary, own.Pending = res.Summary, own.Pending || res.Pending
	own.Message = cmp.Or(mask.Mask(own.Message), res.Message)
	if res.Outputs != nil {
		maps.Copy(res.Outputs, own.Outputs)
		own.Outputs = res.Outputs
	}
	if res.RequeueAfter > 0 && (own.RequeueAfter == 0 || res.RequeueAfter < own.RequeueAfter) {
		own.RequeueAfter = res.RequeueAfter
	}
	switch {
	case said.Terminal:
		return own, reconcile.TerminalError(errors.New(mask.Mask(said.Error)))
	case said.Error != "":
		return own, errors.New(mask.Mask(said.Error))
	case failure != nil: // the reason was given for what the role expected to happen
		own.Reason = ""
	}
	return own, failure
}

// runVariable is the value of playloop_run.
func runVariable(req runner.Request) map[string]any {
	return map[string]any{
		"id": req.ID, "attempt": json.Number(strconv.Itoa(req.Attempt)), "finalizer": req.Finalizer, "preview": req.Preview,
		"cause": map[string]any{"reason": string(req.Cause.Reason), "object": req.Cause.Object},
	}
}
