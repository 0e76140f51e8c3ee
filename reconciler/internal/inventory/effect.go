package inventory

import "slices"

// Effect is what a run's writes have done to an object, all in all.
type Effect uint8

// The effects. An object that a run has created and deleted again has none.
const (
	NoEffect Effect = iota
	Created
	Edited
	Replaced // deleted, and created again
	Removed
)

// NoteCreation notes that a write has created the object.
func (e *Entry) NoteCreation() {
	if e.Effect == Removed {
		e.Effect = Replaced
	} else {
		e.Effect = Created
	}
	e.Fields = nil
}

// NoteEdit notes that a write has changed the object. The fields are empty if they are not known.
func (e *Entry) NoteEdit(fields []string) {
	if e.Effect != NoEffect && e.Effect != Edited {
		return
	}
	all := slices.Concat(e.Fields, fields)
	slices.Sort(all)
	e.Effect, e.Fields = Edited, slices.Compact(all)
}

func (e *Entry) noteDeletion() {
	switch {
	case e.Effect == Created:
		e.Effect = NoEffect
	case e.Last != nil && e.Last.DeletionTimestamp != nil: // it was on its way out already
	default:
		e.Effect, e.Fields = Removed, nil
	}
}
