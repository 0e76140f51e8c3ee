package announce

import (
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	eventrecord "k8s.io/client-go/tools/record"

	"github.com/playloop-io/playloop/internal/failure"
)

// sink warns once of a missing right to write Events, where client-go would log an error for each.
// Projects from ansible-operator have that right in their own namespace at most.
type sink struct {
	eventrecord.EventSink
	log    logr.Logger
	warned sync.Once
}

func (s *sink) Create(event *corev1.Event) (*corev1.Event, error) {
	stored, err := s.EventSink.Create(event)
	return s.checked(event, stored, err)
}

func (s *sink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	stored, err := s.EventSink.Patch(event, patch)
	return s.checked(event, stored, err)
}

func (s *sink) checked(sent, stored *corev1.Event, err error) (*corev1.Event, error) {
	if !apierrors.IsForbidden(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return stored, err
	}
	s.warned.Do(func() {
		s.log.Info("Objects get no Events where the operator may not write them", "reason", failure.Explain(err).Error())
	})
	return sent, nil
}
