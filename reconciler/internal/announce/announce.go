// Package announce writes the Kubernetes Events of a controller's objects.
package announce

import (
	"context"
	"fmt"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	eventrecord "k8s.io/client-go/tools/record"

	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// most is how many Events with one reason a run may bring.
const most = 20

// Announcer writes Events in the background. It starts no goroutine before the first.
type Announcer struct {
	// A recorder drops Events once a thousand wait. Those that every object may have at once
	// wait in one of their own.
	recorder, routine func() eventrecord.EventRecorder
}

// New returns an Announcer that stops with ctx. The RBAC of existing operators
// grants core/v1 Events only, and the manager's recorder for those is deprecated.
func New(ctx context.Context, core corev1client.EventsGetter, controller string, log logr.Logger) *Announcer {
	out := &sink{EventSink: &corev1client.EventSinkImpl{Interface: core.Events("")}, log: log}
	start := func() eventrecord.EventRecorder {
		broadcaster := eventrecord.NewBroadcaster(eventrecord.WithCorrelatorOptions(eventrecord.CorrelatorOptions{
			// client-go lets only so many Events of an object through. With a budget
			// for each reason, those about its children never crowd out a failure.
			SpamKeyFunc: func(e *corev1.Event) string { return string(e.InvolvedObject.UID) + e.Reason },
			// It merges those that differ in their message alone once they are so many, and loses the names in them.
			MaxEvents: 2 * most,
		}))
		broadcaster.StartRecordingToSink(out)
		context.AfterFunc(ctx, broadcaster.Shutdown)
		return broadcaster.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: controller})
	}
	return &Announcer{recorder: sync.OnceValue(start), routine: sync.OnceValue(start)}
}

// About returns the Events of one object.
func (a *Announcer) About(owner inventory.Owner) Events {
	return Events{a, &corev1.ObjectReference{
		APIVersion: owner.Kind.GroupVersion().String(),
		Kind:       owner.Kind.Kind,
		Namespace:  owner.Key.Namespace,
		Name:       owner.Key.Name,
		UID:        owner.UID,
	}}
}

// Events are those of one object.
type Events struct {
	announcer *Announcer
	object    *corev1.ObjectReference
}

// Inform writes a Normal Event.
func (e Events) Inform(reason, message string) { e.write(corev1.EventTypeNormal, reason, message) }

// Warn writes a Warning.
func (e Events) Warn(reason, message string) { e.write(corev1.EventTypeWarning, reason, message) }

// Changed writes the Event that says what a run has changed.
func (e Events) Changed(message string) { e.writeRoutine("Changed", message) }

// Held writes the Event that says why a new revision has not reached the object.
func (e Events) Held(message string) { e.writeRoutine("Held", message) }

func (e Events) writeRoutine(reason, message string) {
	e.announcer.routine().Event(e.object, corev1.EventTypeNormal, reason, text.Cut(message, text.MaxMessage))
}

func (e Events) write(kind, reason, message string) {
	e.announcer.recorder().Event(e.object, kind, reason, text.Cut(message, text.MaxMessage))
}

// Each logs every message, and gives it to write as far as the budget of a reason goes.
func Each(log logr.Logger, write func(reason, message string), reason string, messages []string) {
	for i, message := range messages {
		log.Info(reason, "message", message)
		switch {
		case i < most-1 || len(messages) == most:
			write(reason, message)
		case i == most-1:
			write(reason, fmt.Sprintf("%d more, which the log names", len(messages)-i))
		}
	}
}
