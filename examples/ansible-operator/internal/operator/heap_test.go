package operator

import (
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

func TestASmallHeapMayGrowMoreThanALargeOne(t *testing.T) {
	for live, percent := range map[uint64]int{0: 250, 8 << 20: 125, 20 << 20: 50, 1 << 30: 30} {
		tc.Equal(t, growthPercent(live), percent)
	}
}
