// Package standin does what a bare API server lacks: it gives workloads ready Pods, completes Jobs, binds claims,
// collects garbage and answers exec. No container runs.
//
// It acts before a write is answered, so a client never has to wait for it, and two runs see the same.
package standin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/apicall"
)

var (
	pods         = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	claims       = schema.GroupVersionResource{Version: "v1", Resource: "persistentvolumeclaims"}
	services     = schema.GroupVersionResource{Version: "v1", Resource: "services"}
	namespaces   = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
	deployments  = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
	statefulSets = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "statefulsets"}
	daemonSets   = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "daemonsets"}
	replicaSets  = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "replicasets"}
	jobs         = schema.GroupVersionResource{Group: "batch", Version: "v1", Resource: "jobs"}
	budgets      = schema.GroupVersionResource{Group: "policy", Version: "v1", Resource: "poddisruptionbudgets"}
)

// StandIn looks after the objects that are written through [StandIn.Wrap].
type StandIn struct {
	// Unattended reports a custom kind that no controller here looks after. Its objects are marked as ready.
	// Nil means none.
	Unattended func(schema.GroupKind) bool
	// Mapper knows the API server's kinds.
	Mapper meta.RESTMapper

	client dynamic.Interface
	ledger ledger
	// exec is nil while it is not at work. It then only keeps its ledger.
	exec atomic.Pointer[execServer]
	// syncing lets one pass go at a time, or two would each make the Pod that is missing.
	syncing sync.Mutex
}

// New returns a StandIn that acts with an administrator's rights, once it is started.
func New(admin *rest.Config) (*StandIn, error) {
	config := rest.CopyConfig(admin)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	mapper, err := apiutil.NewDynamicRESTMapper(config, httpClient)
	if err != nil {
		return nil, err
	}
	return &StandIn{Mapper: mapper, client: client}, nil
}

// Start has it work until Stop, with these answers for exec.
func (s *StandIn) Start(answers []Answer) error {
	exec, err := newExecServer(answers)
	if err != nil {
		return err
	}
	if !s.exec.CompareAndSwap(nil, exec) {
		exec.close()
		return errors.New("the stand-in is at work already: stop it first")
	}
	return nil
}

// Stop has requests pass as they are.
func (s *StandIn) Stop() {
	if exec := s.exec.Swap(nil); exec != nil {
		exec.close()
	}
}

// Wrap is for [rest.Config.Wrap].
func (s *StandIn) Wrap(next http.RoundTripper) http.RoundTripper {
	return apicall.RoundTripper(func(req *http.Request) (*http.Response, error) {
		call, exec := apicall.Parse(req), s.exec.Load()
		switch {
		case exec == nil && call.IsWrite():
			s.ledger.notePlace(call) // no more than that, since the test may never ask for the stand-in
		case exec == nil:
		case call.IsExec():
			return exec.roundTrip(next, req)
		case call.IsWrite():
			return s.write(next, req, call)
		}
		return next.RoundTrip(req)
	})
}

func (s *StandIn) write(next http.RoundTripper, req *http.Request, call apicall.Call) (*http.Response, error) {
	// A write whose client has gone may still be stored, and must not be lost from the ledger.
	ctx := context.WithoutCancel(req.Context())
	s.ledger.writing.RLock()
	defer s.ledger.writing.RUnlock()
	if err := s.noteOriginal(ctx, call); err != nil {
		return nil, fmt.Errorf("the stand-in failed: %w", err)
	}
	known := len(s.ledger.all())
	resp, name, err := apicall.Send(next, req.WithContext(ctx), call)
	if err != nil || !apicall.Succeeded(resp) {
		return resp, err
	}
	if name != "" {
		written := entry{resource: call.Resource, namespace: call.Namespace, name: name}
		s.ledger.add(written)
		if resp.StatusCode == http.StatusCreated && call.Subresource == "" {
			s.ledger.forgetOriginal(written, known)
		}
	}
	if !s.callsForWork(call) {
		return resp, nil
	}
	if _, err := s.Sync(ctx); err != nil {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("the stand-in failed: %w", err)
	}
	return resp, nil
}

// callsForWork spares the most frequent writes a pass. What it misses is done by the next one.
func (s *StandIn) callsForWork(call apicall.Call) bool {
	if call.Verb == "delete" || call.Verb == "deletecollection" {
		return true
	}
	switch call.Resource {
	case pods, claims, services, deployments, statefulSets, daemonSets, replicaSets, jobs, budgets:
		return true
	}
	return s.Unattended != nil && isCustom(call.Resource.Group) && call.Subresource == ""
}

// Sync does all that is due, and returns the objects in the order in which they were first written.
func (s *StandIn) Sync(ctx context.Context) ([]Object, error) {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	const maxPasses = 20 // one for each level of owners
	for range maxPasses {
		objects, err := s.objects(ctx)
		if err != nil {
			return nil, err
		}
		p := pass{StandIn: s, objects: objects}
		for _, obj := range objects {
			err := p.attend(ctx, obj)
			if apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) {
				p.wrote = true // someone else has, so look again
			} else if err != nil {
				return nil, fmt.Errorf("%s %s: %w", obj.GetKind(), obj.GetName(), err)
			}
		}
		if !p.wrote {
			return objects, nil
		}
	}
	return nil, errors.New("the objects keep changing: see whether a controller manager runs on this API server")
}

// pass is one look at all objects.
type pass struct {
	*StandIn
	objects []Object
	wrote   bool
}

func (p *pass) attend(ctx context.Context, obj Object) error {
	if obj.GetDeletionTimestamp() != nil {
		return p.finishDeletion(ctx, obj)
	}
	orphaned, err := p.hasLostItsOwners(ctx, obj)
	if err != nil {
		return err
	}
	if orphaned {
		return p.delete(ctx, obj)
	}
	switch obj.Resource {
	case deployments, statefulSets, daemonSets, replicaSets:
		return p.rollOut(ctx, obj)
	case jobs:
		return p.complete(ctx, obj)
	case pods:
		return p.start(ctx, obj)
	case claims:
		return p.bind(ctx, obj)
	case services:
		return p.balance(ctx, obj)
	case budgets:
		return p.setStatus(ctx, obj, fields{"observedGeneration": obj.GetGeneration()})
	}
	return p.markReady(ctx, obj)
}
