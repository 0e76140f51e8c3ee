package ansible

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

func TestProjectsCountInOneMetricOfTheirRegistry(t *testing.T) {
	registry := prometheus.NewRegistry()
	first := registerEngineMetric(registry)
	tc.Equal(t, registerEngineMetric(registry) == first, true)
	tc.Equal(t, registerEngineMetric(prometheus.NewRegistry()) == first, false)
}
