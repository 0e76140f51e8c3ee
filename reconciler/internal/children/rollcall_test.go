package children

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

func TestTheRollCallWakesEachObjectOnceWhenAllHaveAnswered(t *testing.T) {
	var woken []types.NamespacedName
	call := RollCall{Patience: time.Hour, Wake: func(key types.NamespacedName) { woken = append(woken, key) }}
	a, b, newer := types.NamespacedName{Name: "a"}, types.NamespacedName{Name: "b"}, types.NamespacedName{Name: "newer"}
	check := func(when string, holdsA, holdsB bool, want ...types.NamespacedName) {
		t.Helper()
		gotA, gotB := call.missesOthersThan(a), call.missesOthersThan(b)
		if gotA != holdsA || gotB != holdsB || !slices.Equal(woken, want) {
			t.Errorf("%s: it holds a: %t, holds b: %t, and has woken %v", when, gotA, gotB, woken)
		}
	}
	check("with no object", false, false)
	call.Expect(a)
	call.Expect(b)
	call.wakeAtEnd(a)
	call.wakeAtEnd(a)
	call.Answer(newer)
	check("before an answer", true, true)
	call.Answer(a)
	check("with b missing", true, false)
	call.Answer(b)
	call.Answer(b)
	check("at the end", false, false, a)
	call.wakeAtEnd(newer)
	check("for a pass that the end has overtaken", false, false, a, newer)
}

func TestTheRollCallEndsWhenAnObjectHasWaitedAndNoAnswerComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		woken := make(chan time.Time, 1)
		call := RollCall{Patience: time.Minute, Wake: func(types.NamespacedName) { woken <- time.Now() }}
		slow, silent := types.NamespacedName{Name: "slow"}, types.NamespacedName{Name: "silent"}
		call.Expect(slow)
		call.Expect(silent)
		time.AfterFunc(time.Hour, func() { call.wakeAtEnd(types.NamespacedName{Name: "waiting"}) })
		time.AfterFunc(time.Hour+30*time.Second, func() { call.Answer(slow) })
		time.AfterFunc(time.Hour+40*time.Second, func() { call.Answer(slow) }) // no news

		start := time.Now()
		if waited := (<-woken).Sub(start); waited != time.Hour+90*time.Second || call.Misses(silent) {
			t.Errorf("it ended after %s, and still misses an object: %t", waited, call.Misses(silent))
		}
	})
}
