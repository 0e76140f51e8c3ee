package drift

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

func TestWhatIsHeldDuringARunHasABound(t *testing.T) {
	w := newWorld(rules{}, a)
	w.run(a, func(s *session) {
		for range 1000 {
			s.edit()
			s.editStatus()
		}
		s.deliver()
		if held := len(s.follower.run.held); held > 4 {
			t.Errorf("%d changes of one child are held", held)
		}
		for i := range 2 * maxHeld {
			other := s.stored.DeepCopyObject().(*digest)
			other.UID = types.UID(fmt.Sprint(i))
			s.follower.run.hold(sighting{transition: transition{child.Resource, nil, other}}, a)
		}
		if held := len(s.follower.run.held); held > maxHeld+4 {
			t.Errorf("%d changes are held", held)
		}
	})
	if got := fmt.Sprint(w.changes); got != "[a drift a status a drift a status a drift]" {
		t.Error(got)
	}
}
