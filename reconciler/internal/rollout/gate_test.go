package rollout

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/conditions"
)

// fleet is objects as they are stored, with the gate of the operator that runs now.
type fleet struct {
	*Gate
	t       *testing.T
	objects []*Object
}

func newFleet(t *testing.T, names string) *fleet {
	f := &fleet{t: t}
	for _, name := range strings.Fields(names) {
		f.objects = append(f.objects, &Object{Key: types.NamespacedName{Name: name}, UID: types.UID(name), Generation: 1})
	}
	return f
}

func (f *fleet) get(name string) *Object {
	return f.objects[slices.IndexFunc(f.objects, func(o *Object) bool { return o.Key.Name == name })]
}

func (f *fleet) start(revision string, maxUnready int) *fleet {
	f.Gate = NewGate(revision, maxUnready)
	for _, o := range f.objects {
		f.Observe(*o)
	}
	return f
}

func (f *fleet) begin(o *Object) bool {
	record, admitted := f.Admit(*o, false)
	if admitted {
		o.Record = record
	}
	return admitted
}

// expect runs each object once, in their order as far as the gate lets it, and compares that order.
// The failing ones are given as letters, or as "*".
func (f *fleet) expect(failing, want string) {
	f.t.Helper()
	var ran []string
	for range f.objects {
		for _, o := range f.objects {
			if name := o.Key.Name; !o.Paused && !slices.Contains(ran, name) && f.begin(o) {
				o.Record = f.Report(o.Key, failing != "*" && !strings.Contains(failing, name))
				ran = append(ran, name)
			}
		}
	}
	if got := strings.Join(ran, " "); got != want {
		f.t.Errorf("revision %s ran for %q, want %q", f.revision, got, want)
	}
}

func settled(t *testing.T, failing string) *fleet {
	f := newFleet(t, "a b c d e").start("v1", 1)
	f.expect(failing, "a b c d e")
	return f
}

func TestABadRevisionStopsAndAMendedOneGoesFirstToWhatItHarmed(t *testing.T) {
	f := settled(t, "")
	f.start("v2", 2).expect("bd", "a b c d")
	f.start("v2", 2).expect("bd", "a b c d")
	f.start("v3", 2).expect("*", "b d")
	f.start("v4", 2).expect("", "b d e a c")
}

func TestAnObjectThatWasBrokenBeforeBlocksNothing(t *testing.T) {
	f := settled(t, "cd")
	f.start("v2", 1).expect("cd", "c d e a b")
	f.start("v2", 1).expect("cde", "a b c d e")
	f.start("v3", 1).expect("*", "c d e a")
}

func TestTheWayBackIsNotBlockedByAnObjectThatNeverLeft(t *testing.T) {
	f := settled(t, "")
	f.start("v2", 1).expect("*", "a")
	f.get("e").Status = status("Ready", "False")
	f.start("v1", 1).expect("e", "a b c d e")
}

func TestAnObjectThatStopsWorkingDuringARollOutStopsIt(t *testing.T) {
	f := settled(t, "").start("v2", 1)
	a := f.get("a")
	f.begin(a)
	f.Report(a.Key, true)
	a.Record = f.Report(a.Key, false)
	f.start("v2", 1).expect("a", "a")
	a.Paused = true // to look into it must not let the revision go on
	f.start("v2", 1).expect("", "")
	f.Forget(a.Key)
	if next := f.Next(); len(next) != 1 {
		t.Error(next)
	}
}

func TestWhatSomeoneAsksForIsNeverHeld(t *testing.T) {
	for name, ask := range map[string]func(*Object){
		"an edit":            func(o *Object) { o.Generation++ },
		"a request":          func(o *Object) { o.Request = "now" },
		"a deletion":         func(o *Object) { o.Deleting = true },
		"the end of a pause": func(o *Object) { o.Status = status("Paused", "True") },
		"a restored copy":    func(o *Object) { o.UID = "another" },
	} {
		t.Run(name, func(t *testing.T) {
			f := settled(t, "")
			f.start("v2", 1).expect("*", "a")
			ask(f.get("d")) // while no operator runs
			f.start("v2", 1).expect("*", "a d")
			if !f.Holds(*f.get("e"), false) || f.Holds(*f.get("e"), true) {
				t.Error("only an edit that the caller knows of should let e go")
			}
		})
	}
}

func TestAnObjectThatIsOnItsWayOutKeepsNobodyWaiting(t *testing.T) {
	f := settled(t, "a")
	f.get("a").Deleting = true
	if f.start("v2", 1); f.Holds(*f.get("b"), false) || f.Next()[0].Name == "a" {
		t.Error("it is first in the line, and will never run")
	}
}

func status(conditionType, state string, more ...any) conditions.Status {
	condition := map[string]any{"type": conditionType, "status": state}
	for pair := range slices.Chunk(more, 2) {
		condition[pair[0].(string)] = pair[1]
	}
	return conditions.Status{"conditions": []any{condition}}
}

func TestObjectsWithNoRecord(t *testing.T) {
	for name, c := range map[string]struct {
		Object
		held bool
	}{
		"new":                     {Object{}, false},
		"one that shows no runs":  {Object{MayHaveRun: true}, true},
		"left by the peer":        {Object{Status: status("Running", "True"), Request: "old"}, true},
		"settled":                 {Object{Status: status("Ready", "True", "observedGeneration", int64(2))}, true},
		"edited since":            {Object{Status: status("Ready", "True", "observedGeneration", int64(1))}, false},
		"cut off in its run":      {Object{Status: status("Ready", "Unknown", "observedGeneration", int64(2))}, false},
		"of this revision":        {Object{Status: status("Revision", "True", "message", "v2.0")}, false},
		"the same, by its reason": {Object{Status: status("Revision", "True", "reason", "Ran:v2_0")}, false},
		"with a damaged record":   {Object{Status: status("Ready", "True"), Record: "{"}, true},
		"killed before its record": {Object{Status: status("Revision", "True", "message", "v1", "observedGeneration", int64(2)),
			Record: record{UID: "x", Revision: "v1", State: ready, Generation: 1}.encode()}, true},
		"with an outdated record": {Object{Status: status("Revision", "True", "message", "v3"),
			Record: record{UID: "x", Revision: "v2.0", State: ready, Generation: 2}.encode()}, true},
	} {
		f := settled(t, "")
		f.start("v2.0", 1).expect("*", "a")
		c.Key.Name, c.UID, c.Generation = "x", "x", 2
		if held := f.Holds(c.Object, false); held != c.held {
			t.Errorf("%s: held is %v", name, held)
		}
	}
}

func TestAStandbyFollowsTheLeader(t *testing.T) {
	f := settled(t, "")
	standby := f.start("v2", 1).Gate
	f.start("v2", 1).expect("*", "a")
	standby.Observe(*f.get("a"))
	f.Gate = standby
	f.expect("*", "a")
}

func TestANoticeNamesWhatItWaitsForAndSettles(t *testing.T) {
	f, now := settled(t, ""), time.Now()
	f.start("v2", 2).expect("*", "a b")
	if n := f.Notice(now); !strings.HasSuffix(n.Message, ": a, b") || n.IsSettled || !f.Notice(now.Add(n.AskAgain)).IsSettled {
		t.Error(n)
	}
	f.Report(f.get("a").Key, true)
	f.begin(f.get("c"))
	if n := f.Notice(now.Add(time.Hour)); !strings.HasSuffix(n.Message, ": b, c") || n.IsSettled {
		t.Error(n)
	}
}

// Runs begin and end in any order, and the operator is killed at any step.
func TestAnyOrderOfRunsAndKills(t *testing.T) {
	for seed := range uint64(50) {
		choices := rand.New(rand.NewPCG(seed, 0))
		f, limit := settled(t, ""), 1+choices.IntN(3)
		for _, revision := range []string{"bad", "worse", "good"} {
			f.start(revision, limit)
			running := map[*Object]bool{}
			for range 400 {
				switch o := f.objects[choices.IntN(len(f.objects))]; {
				case choices.IntN(12) == 0:
					f.start(revision, limit)
					clear(running)
				case running[o]:
					o.Record, running[o] = f.Report(o.Key, revision == "good"), false
				default:
					running[o] = f.begin(o)
				}
			}
			reached, want := 0, limit
			for _, o := range f.objects {
				if !strings.Contains(o.Record, `"v1"`) {
					reached++
				}
			}
			if revision == "good" {
				want = len(f.objects)
			}
			if reached != want {
				t.Fatalf("seed %d: %s has reached %d objects, want %d", seed, revision, reached, want)
			}
		}
	}
}
