package redact

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	changedStars = stars + "(changed)"
	// maxSlots bounds the search for the old values of secrets, which compares each such line with each old one.
	maxSlots = 200
)

// Editor masks two versions of an object, so that whatever differed between them still does.
type Editor struct {
	// Seen are the Secrets that the run has seen, and Others those that only an earlier run may have used.
	Seen, Others *Secrets
}

// Mask returns copies of two values from JSON, with the secrets in their strings hidden. Either may be nil.
func (e Editor) Mask(before, after any) (maskedBefore, maskedAfter any) {
	return e.mask("", before, after)
}

func (e Editor) mask(key string, before, after any) (any, any) {
	switch old := before.(type) {
	case string:
		if next, ok := after.(string); ok {
			return e.texts(key, old, next)
		}
	case map[string]any:
		if next, ok := after.(map[string]any); ok {
			return e.maps(old, next)
		}
	case []any:
		if next, ok := after.([]any); ok {
			return e.lists(old, next)
		}
	}
	return e.alone(key, before, true), e.alone(key, after, false)
}

// alone masks a value that only one version has.
func (e Editor) alone(key string, node any, isGoing bool) any {
	switch node := node.(type) {
	case string:
		return replace(node, e.find(key, node, isGoing), asStars)
	case map[string]any:
		masked := maps.Clone(node)
		for key, value := range node {
			masked[key] = e.alone(key, value, isGoing)
		}
		return masked
	case []any:
		masked := slices.Clone(node)
		for i, item := range node {
			masked[i] = e.alone("", item, isGoing)
		}
		return masked
	}
	return node
}

func (e Editor) maps(before, after map[string]any) (old, next map[string]any) {
	old, next = maps.Clone(before), maps.Clone(after)
	for key, value := range before {
		if other, stays := after[key]; stays {
			old[key], next[key] = e.mask(key, value, other)
		} else {
			old[key] = e.alone(key, value, true)
		}
	}
	for key, value := range after {
		if _, wasThere := before[key]; !wasThere {
			next[key] = e.alone(key, value, false)
		}
	}
	return old, next
}

// lists pairs items by their name, as those of env and containers have one, and the others in their order.
func (e Editor) lists(before, after []any) (old, next []any) {
	old, next = slices.Clone(before), slices.Clone(after)
	unpaired := map[string][]int{}
	for i, item := range before {
		unpaired[nameOf(item)] = append(unpaired[nameOf(item)], i)
	}
	for j, item := range after {
		name := nameOf(item)
		if len(unpaired[name]) == 0 {
			next[j] = e.alone("", item, false)
			continue
		}
		i := unpaired[name][0]
		unpaired[name] = unpaired[name][1:]
		old[i], next[j] = e.mask("", before[i], item)
	}
	for _, places := range unpaired {
		for _, i := range places {
			old[i] = e.alone("", before[i], true)
		}
	}
	return old, next
}

func nameOf(item any) string {
	fields, _ := item.(map[string]any)
	name, _ := fields["name"].(string)
	return name
}

func (e Editor) texts(key, before, after string) (old, next string) {
	if before == after {
		masked := replace(before, e.find(key, before, false), asStars)
		return masked, masked
	}
	inAfter := joined(e.find(key, after, false))
	inBefore := append(e.find(key, before, false), e.inLostLines(key, before, after, inAfter)...)
	hiddenBefore := sets.New[string]()
	old = replace(before, inBefore, func(hidden string) string {
		hiddenBefore.Insert(hidden)
		return stars
	})
	next = replace(after, inAfter, func(hidden string) string {
		if hiddenBefore.Len() > 0 && !hiddenBefore.Has(hidden) {
			return changedStars
		}
		return stars
	})
	if old == next { // secrets have changed places
		next = strings.ReplaceAll(next, stars, changedStars)
	}
	return old, next
}

// find is thorough in text that is going, which an earlier run wrote. Elsewhere, each short value of
// each Secret nearby would garble too much.
func (e Editor) find(key, text string, isGoing bool) []span {
	// A file in a Secret often quotes an image, and a fragment of a file is only perhaps a secret.
	isUsual := func(_ string, isWhole bool) bool { return isWhole || key != "image" }
	isLikely := func(form string, isWhole bool) bool {
		return isGoing && isUsual(form, isWhole) || isWhole && len(form) >= minFragment
	}
	return append(e.Seen.find(text, isUsual), e.Others.find(text, isLikely)...)
}

// slot is the place of a secret in a line.
type slot struct{ lead, secret, tail string }

// slotsIn returns the places of the secrets in the lines that only the new text has.
func slotsIn(after string, secrets []span, oldLines sets.Set[string]) (slots []slot) {
	for _, at := range secrets {
		lead := after[strings.LastIndexByte(after[:at.from], '\n')+1 : at.from]
		tail, _, _ := strings.Cut(after[at.to:], "\n")
		if next := (slot{lead, after[at.from:at.to], tail}); !oldLines.Has(next.lead + next.secret + next.tail) {
			slots = append(slots, next)
		}
		if len(slots) == maxSlots {
			break
		}
	}
	return slots
}

// inLostLines finds the secrets in the lines that only the old text has. No Secret may hold them any more, so
// whatever stands where the new text has a secret is taken for one.
func (e Editor) inLostLines(key, before, after string, inAfter []span) (hidden []span) {
	oldLines, newLines := strings.Split(before, "\n"), sets.New(strings.Split(after, "\n")...)
	slots, isOneLine := slotsIn(after, inAfter, sets.New(oldLines...)), len(oldLines) == 1 && newLines.Len() == 1
	known, from := joined(e.find(key, before, true)), 0
	for _, line := range oldLines {
		isLost := !newLines.Has(line)
		for ; len(known) > 0 && known[0].from < from+len(line); known = known[1:] {
			if isLost {
				hidden = append(hidden, known[0])
			}
		}
		for _, place := range slots {
			fits := isLost && (isOneLine || strings.HasPrefix(line, place.lead)) && !strings.Contains(line, place.secret)
			if at := differing(line, place.lead, place.tail); fits && at.from < at.to {
				hidden = append(hidden, span{from + at.from, from + at.to})
			}
		}
		from += len(line) + 1
	}
	return hidden
}

// differing returns what a line has between a beginning and an end. Where it lacks one, that side is left open.
func differing(line, lead, tail string) span {
	rest := strings.TrimPrefix(line, lead)
	from := len(line) - len(rest)
	return span{from, from + len(strings.TrimSuffix(rest, tail))}
}
