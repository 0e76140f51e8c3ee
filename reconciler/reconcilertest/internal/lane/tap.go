package lane

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/apicall"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/compare"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/standin"
)

// Mode is a way in which a request goes wrong.
type Mode string

// The modes, as the names of cases spell them.
const (
	KillBefore Mode = "kill-before" // the run ends, and the API server never sees the request
	KillAfter  Mode = "kill-after"  // the run ends, and never sees the answer
	Refuse     Mode = "error"       // 500, and the API server never sees the request
	LoseAnswer Mode = "error-after" // 500, though the API server has done it
)

// Fault makes one request of a run go wrong. The zero value is none.
type Fault struct {
	Mode Mode
	// At counts the requests from 1, without those for discovery.
	At int
}

// Request is one that a run has made.
type Request struct {
	apicall.Call
	// Object has no name for a list.
	Object compare.Key
	Task   events.Task
	// Before and After are the object around a write that changed it. Each is nil where there was none.
	Before, After *compare.Object
	// Changed reports a write that had an effect.
	Changed bool
	// Unanswered is the command of an exec for which there is no answer.
	Unanswered string
}

var errInjected = errors.New("this request was made to fail, as a test")

// tap records the requests of a run, and is where its fault strikes.
type tap struct {
	run  *Run
	next http.RoundTripper
}

func (t tap) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.run.killed.Err() != nil {
		return nil, errKilled
	}
	call := apicall.Parse(req)
	if call.IsDiscovery() { // clients keep the answers, so these come in one run and not in the next
		return t.next.RoundTrip(req)
	}
	at, mode := t.run.count()
	record := &Request{Call: call, Task: caller()}
	defer t.run.record(at, record)
	switch mode {
	case KillBefore:
		t.run.kill()
		return nil, errKilled
	case Refuse:
		return kubehttp.Refusal(req, apierrors.NewInternalError(errInjected)), nil
	}
	resp, err := t.send(req, record)
	if err != nil || mode == "" {
		return resp, err
	}
	_ = resp.Body.Close()
	if mode == KillAfter {
		t.run.kill()
		return nil, errKilled
	}
	return kubehttp.Refusal(req, apierrors.NewInternalError(errInjected)), nil
}

// send reads the object before and after a write, which works for every encoding and every kind of patch.
func (t tap) send(req *http.Request, record *Request) (*http.Response, error) {
	l, ctx := t.run.lane, context.WithoutCancel(req.Context())
	if record.IsExec() && !l.standIn.Answers(standin.Command(req)) {
		record.Unanswered = standin.Command(req)
	}
	if !record.IsWrite() {
		return t.next.RoundTrip(req)
	}
	before, err := l.standIn.Get(ctx, record.Call)
	if err != nil {
		return nil, err
	}
	resp, name, err := apicall.Send(t.next, req, record.Call)
	if err != nil || !apicall.Succeeded(resp) {
		return resp, err
	}
	record.Name = name
	after, err := l.standIn.Get(ctx, record.Call)
	if err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	if before != nil && after != nil {
		record.Changed = before.GetResourceVersion() != after.GetResourceVersion()
	} else {
		record.Changed = before != nil || after != nil || record.Verb == "deletecollection"
	}
	if record.Changed {
		isStatus := record.Subresource == "status"
		record.Before, record.After = l.read(before, isStatus), l.read(after, isStatus)
	}
	return resp, nil
}

// count gives the next request its place, and returns the fault that is meant for it, if any.
func (r *Run) count() (at int, mode Mode) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen.Requests = append(r.seen.Requests, &Request{})
	if len(r.seen.Requests) == r.turn.Fault.At {
		mode = r.turn.Fault.Mode
	}
	return len(r.seen.Requests), mode
}

// record comes once the request is answered. The event of its task has had time to arrive by then, and the next
// task cannot have begun.
func (r *Run) record(at int, request *Request) {
	kind, err := r.lane.standIn.Mapper.KindFor(request.Resource)
	if err != nil {
		kind = schema.GroupVersionKind{Group: request.Resource.Group, Kind: request.Resource.Resource}
	}
	request.Object = compare.KeyFor(kind.GroupKind(), request.Namespace, request.Name)

	r.mu.Lock()
	defer r.mu.Unlock()
	request.Task = cmp.Or(request.Task, r.task)
	r.seen.Requests[at-1] = request
	if at == r.turn.Fault.At {
		r.seen.Struck = request
	}
	if request.After != nil {
		r.lane.Rights.Note(request.Call, request.Task, request.After.Raw)
	} else {
		r.lane.Rights.Note(request.Call, request.Task, nil)
	}
}

// caller stands for the task of a Go runner: the function that called a client. It is empty for a subprocess.
func caller() events.Task {
	var counters [64]uintptr
	frames := runtime.CallersFrames(counters[:runtime.Callers(1, counters[:])])
	libraries := []string{
		"runtime.",
		"net/http",
		"k8s.io/",
		"sigs.k8s.io/",
		"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/",
	}
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !slices.ContainsFunc(libraries, func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) }) {
			return events.Task{Name: filepath.Base(frame.Function), File: filepath.Base(frame.File), Line: frame.Line}
		}
	}
	return events.Task{}
}
