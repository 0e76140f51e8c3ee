package operator

import (
	"math"
	"testing"
	"time"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

func TestRunsEndBeforeTheManagerGivesUp(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{
		-time.Second:    math.MaxInt64,
		0:               -1,
		6 * time.Second: 5 * time.Second,
		time.Minute:     55 * time.Second,
	} {
		tc.Equal(t, drainTime(timeout), want)
	}
}

func TestTheNamespacesToWatch(t *testing.T) {
	for value, want := range map[string][]string{"": {""}, " , ": {""}, "a": {"a"}, "a, b,,c": {"a", "b", "c"}} {
		t.Setenv("WATCH_NAMESPACE", value)
		tc.Equal(t, watchNamespaces(), want)
	}
}
