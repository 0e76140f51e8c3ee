package test

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/playloop-io/playloop/examples/ansible-operator/internal/controlplane"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
)

// servers are control planes that start side by side.
type servers struct {
	planes   []*controlplane.Plane // nil where the start has failed
	starting errgroup.Group
	giveUp   context.CancelFunc
}

// startServers returns at once. The index is where to find a download, or empty for envtest's own.
func startServers(ctx context.Context, count int, index string) *servers {
	s := &servers{planes: make([]*controlplane.Plane, count)}
	ctx, s.giveUp = context.WithCancel(ctx)
	s.starting.Go(func() error {
		programs, err := controlplane.FindPrograms(ctx, index)
		if err != nil {
			return err
		}
		for i := range count {
			s.starting.Go(func() (err error) {
				s.planes[i], err = controlplane.Start(ctx, programs)
				return err
			})
		}
		return nil
	})
	return s
}

func (s *servers) wait() (started []verify.Server, err error) {
	if err := s.starting.Wait(); err != nil {
		return nil, fmt.Errorf("starting the API server: %w", err)
	}
	for _, plane := range s.planes {
		started = append(started, verify.Server{Admin: plane.Admin})
	}
	return started, nil
}

// failure says why a server has ended by itself, after which no result can be trusted.
func (s *servers) failure() error {
	for _, plane := range s.planes {
		if err := plane.Err(); err != nil {
			return fmt.Errorf("an API server was lost, so try fewer --jobs if memory is short: %w", err)
		}
	}
	return nil
}

// stop ends the programs, and removes their data.
func (s *servers) stop() {
	s.giveUp()
	_ = s.starting.Wait() // wait has returned the error, if anybody wanted it
	for _, plane := range s.planes {
		if plane != nil {
			plane.Stop()
		}
	}
}
