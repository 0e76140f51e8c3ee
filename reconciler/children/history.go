package children

import (
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// history is what runs have shown of one child. It is stored in a label on that child, so that it outlasts a restart:
//
//	STATE  BINDING  LINEAGE  GAP...
//
// with nothing between. The binding stands for the UIDs of the owner and the child, and so holds for no copy. The lineage
// stands for their names and the controller, and so is the same after a restore from a backup.
type history struct {
	state state
	// gaps stand for what has cut short runs that asked for the child all the same. They cannot explain its absence.
	gaps []string
}

type state string

const (
	unknown state = ""
	named   state = "n" // a run has asked for it, and the next has yet to
	regular state = "r" // two runs in a row have asked for it
	// The others are for a child that has been left out and kept, and whose owner has had the Event.
	once    state = "o" // it was never regular
	skipped state = "s" // it was left out with most of the others
	data    state = "d" // it holds data
)

func (s state) wasRegular() bool { return s == regular || s == skipped || s == data }

const (
	sumLength, gapLength = 8, 5
	headLength           = 1 + 2*sumLength
	// maxGaps fill the 63 characters of a label.
	maxGaps = 9
)

func shortSum(length int, words ...string) string {
	digits := strings.Repeat("0", length) + strconv.FormatUint(uint64(fingerprint.Of(words...)), 36)
	return digits[len(digits)-length:]
}

func binding(owner, child types.UID) string {
	return shortSum(sumLength, string(owner), string(child))
}

func lineage(mark inventory.Mark, key inventory.Key) string {
	owner := mark.Owner
	return shortSum(sumLength,
		owner.Kind.GroupKind().String(), owner.Key.String(), mark.Controller, key.Resource.String(), key.Namespace, key.Name)
}

func (h history) encode(mark inventory.Mark, key inventory.Key, child types.UID) string {
	return string(h.state) + binding(mark.Owner.UID, child) + lineage(mark, key) + strings.Join(h.gaps, "")
}

// historyLabel returns the key of the label in which an owner has the history of a child.
func historyLabel(owner inventory.Owner, child *metav1.ObjectMeta) string {
	if owner.IsUserOf(child) {
		return owner.UserKey()
	}
	return inventory.HistoryLabel
}

// matches tells whether the label on a child is of this very owner and child, and whether it is of their names.
func matches(mark inventory.Mark, key inventory.Key, child *metav1.ObjectMeta) (isBound, hasLineage bool) {
	value := child.Labels[historyLabel(mark.Owner, child)]
	if len(value) < headLength {
		return false, false
	}
	return value[1:1+sumLength] == binding(mark.Owner.UID, child.UID), value[1+sumLength:headLength] == lineage(mark, key)
}

// uidBeforeRestore returns the UID under which an owner knew a child before both were restored from a backup, or "".
func uidBeforeRestore(mark inventory.Mark, key inventory.Key, child *metav1.ObjectMeta) types.UID {
	histories := map[types.UID]string{types.UID(child.Labels[inventory.MarkLabel]): child.Labels[inventory.HistoryLabel]}
	for _, user := range inventory.UsersOf(child) {
		histories[user.UID] = child.Labels[user.UserKey()]
	}
	for uid, value := range histories {
		if uid == mark.Owner.UID || len(value) < headLength || value[1+sumLength:headLength] != lineage(mark, key) {
			continue
		}
		// With the binding to this very child, only the owner is new, and the references are as someone has wanted them.
		if value[1:1+sumLength] != binding(uid, child.UID) {
			return uid
		}
	}
	return ""
}

// historyOf returns the zero history for a label that is not this controller's, for this owner and child.
func historyOf(mark inventory.Mark, key inventory.Key, child *metav1.ObjectMeta) (h history) {
	if isBound, hasLineage := matches(mark, key, child); !isBound || !hasLineage {
		return h
	}
	value := child.Labels[historyLabel(mark.Owner, child)]
	h.state = state(value[:1])
	for gap := range slices.Chunk([]byte(value[headLength:]), gapLength) {
		h.gaps = append(h.gaps, string(gap))
	}
	return h
}

func (h history) putOn(mark inventory.Mark, key inventory.Key, child *metav1.ObjectMeta) {
	metav1.SetMetaDataLabel(child, historyLabel(mark.Owner, child), h.encode(mark, key, child.UID))
}

// sumsOf returns how a history has the gaps of a run. If they are too many, one sum stands for exactly all of them.
func sumsOf(gaps []string) (sums []string) {
	for _, gap := range gaps {
		sums = append(sums, shortSum(gapLength, gap))
	}
	slices.Sort(sums)
	sums = slices.Compact(sums)
	if len(sums) > maxGaps {
		return []string{shortSum(gapLength, sums...)}
	}
	return sums
}

func (h history) excuses(sums []string) bool {
	return !slices.ContainsFunc(sums, func(sum string) bool { return !slices.Contains(h.gaps, sum) })
}

// excusing returns the history with the gaps of one more run that asked for the child. The oldest make room.
func (h history) excusing(sums []string) history {
	if h.excuses(sums) {
		return h
	}
	others := slices.DeleteFunc(slices.Clone(h.gaps), func(sum string) bool { return slices.Contains(sums, sum) })
	all := append(others, sums...)
	h.gaps = all[max(0, len(all)-maxGaps):]
	return h
}

// unexcused returns a gap of a run that no run which asked for the child has had, or "".
func (h history) unexcused(gaps []string) string {
	if h.excuses(sumsOf(gaps)) {
		return ""
	}
	at := slices.IndexFunc(gaps, func(gap string) bool { return !h.excuses(sumsOf([]string{gap})) })
	return gaps[max(at, 0)]
}
