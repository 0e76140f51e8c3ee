package diff

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/reconciler"
)

// A summary should fit on a screen, and all that it leaves out is printed above it.
const (
	maxVariants = 3
	maxLines    = 8
	maxWidth    = 160
	maxExamples = 3
)

// summary counts what the plans have, and groups what they have in common.
type summary struct {
	actions, outcomes    map[string]int
	uncertain, omissions int
	topics               []*topic
}

// topic is one thing that happens to objects, such as a change of the replicas of a Deployment.
type topic struct {
	key      string
	variants map[string]*variant
}

// variant has the objects to which that happens in just the same way, apart from their own names.
type variant struct {
	title   string
	lines   []string
	objects []string
}

func (s *summary) add(plan reconciler.Plan, changes []*change) {
	if s.actions == nil {
		s.actions, s.outcomes = map[string]int{}, map[string]int{}
	}
	s.outcomes[outcomeOf(plan)]++
	s.omissions += len(plan.NotPreviewed)
	for _, c := range changes {
		s.addChange(plan.Object, c)
	}
	for _, o := range plan.NotPreviewed {
		title := "not previewed: " + generalise(o.String(), plan.Object)
		s.note(fmt.Sprint("not previewed", o.Task.File, o.Task.Line), title, nil, plan.Object)
	}
	if plan.Err != nil {
		s.note("failed", "failed: "+generalise(plan.Err.Error(), plan.Object), nil, plan.Object)
	}
}

func (s *summary) addChange(owner corev1.ObjectReference, c *change) {
	s.actions[c.Action]++
	title := c.Action + " " + generalise(c.name(), owner)
	if c.Uncertain {
		s.uncertain++
		title += " (uncertain)"
	}
	key, edits := c.Action+" "+c.Kind, []string(nil)
	if c.Action == "change" {
		key += fmt.Sprint(differingPaths("", c.Before, c.After))
		for _, line := range c.hunks() {
			if strings.HasPrefix(line, "+") || strings.HasPrefix(line, "-") {
				edits = append(edits, line[:1]+" "+generalise(strings.TrimSpace(line[1:]), owner))
			}
		}
	}
	s.note(key, title, edits, owner)
}

func (s *summary) note(key, title string, lines []string, owner corev1.ObjectReference) {
	at := slices.IndexFunc(s.topics, func(t *topic) bool { return t.key == key })
	if at < 0 {
		at = len(s.topics)
		s.topics = append(s.topics, &topic{key: key, variants: map[string]*variant{}})
	}
	variants, content := s.topics[at].variants, title+"\n"+strings.Join(lines, "\n")
	if variants[content] == nil {
		variants[content] = &variant{title: title, lines: lines}
	}
	variants[content].objects = append(variants[content].objects, nameOf(owner))
}

// differingPaths names the fields in which two values differ. A list is one field.
func differingPaths(path string, before, after any) (paths []string) {
	old, _ := before.(map[string]any)
	next, _ := after.(map[string]any)
	if old == nil || next == nil {
		if reflect.DeepEqual(before, after) {
			return nil
		}
		return []string{path}
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(next))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		paths = append(paths, differingPaths(path+"."+key, old[key], next[key])...)
	}
	return paths
}

// generalise puts placeholders for the name and the namespace of the previewed object.
func generalise(line string, owner corev1.ObjectReference) string {
	const name, namespace = "\x00", "\x01" // so that no word of one placeholder is replaced by the other
	if owner.Namespace != "" {             // the two may be the same word
		line = strings.ReplaceAll(line, " "+owner.Namespace+"/", " "+namespace+"/")
	}
	if len(owner.Namespace) > len(owner.Name) { // one may be a part of the other
		line = replaceWord(replaceWord(line, owner.Namespace, namespace), owner.Name, name)
	} else {
		line = replaceWord(replaceWord(line, owner.Name, name), owner.Namespace, namespace)
	}
	return strings.NewReplacer(name, "<name>", namespace, "<namespace>").Replace(line)
}

// replaceWord replaces a word where no letter or digit touches it.
func replaceWord(line, word, with string) string {
	if word == "" {
		return line
	}
	isLetter := func(at int) bool {
		return at >= 0 && at < len(line) && (unicode.IsLetter(rune(line[at])) || unicode.IsDigit(rune(line[at])))
	}
	var out strings.Builder
	for at := 0; at < len(line); {
		if strings.HasPrefix(line[at:], word) && !isLetter(at-1) && !isLetter(at+len(word)) {
			out.WriteString(with)
			at += len(word)
		} else {
			out.WriteByte(line[at])
			at++
		}
	}
	return out.String()
}

func (s *summary) print(out printer) {
	total := 0
	for _, n := range s.outcomes {
		total += n
	}
	out.line("")
	out.line(fmt.Sprintf("Summary of %s: %d unchanged, %d changed, %d unknown, %d failed",
		counted(total, "object"), s.outcomes[unchanged], s.outcomes[changed], s.outcomes[unknown], s.outcomes[failed]))
	slices.SortStableFunc(s.topics, func(a, b *topic) int { return cmp.Compare(b.size(), a.size()) })
	for _, t := range s.topics {
		t.print(out)
	}
}

func (t *topic) size() (objects int) {
	for _, v := range t.variants {
		objects += len(v.objects)
	}
	return objects
}

func (t *topic) print(out printer) {
	keys := slices.SortedFunc(maps.Keys(t.variants), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(t.variants[b].objects), len(t.variants[a].objects)), cmp.Compare(a, b))
	})
	rest := t.size()
	for i, key := range keys {
		v := t.variants[key]
		// What many objects share is always worth its lines.
		if i >= maxVariants && len(v.objects)*10 < t.outOf() {
			out.indented("    ", fmt.Sprintf("and %d more like it, in %s", rest, counted(len(keys)-i, "other way")))
			return
		}
		v.print(out)
		rest -= len(v.objects)
	}
}

// outOf returns how many objects the topic is about.
func (t *topic) outOf() int {
	objects := map[string]bool{}
	for _, v := range t.variants {
		for _, name := range v.objects {
			objects[name] = true
		}
	}
	return len(objects)
}

func (v *variant) print(out printer) {
	const indent = "    "
	out.line(counted(len(v.objects), "object") + ": " + text.Cut(v.title, 2*maxWidth))
	for _, line := range v.lines[:min(len(v.lines), maxLines)] {
		out.indented(indent, text.Cut(line, maxWidth))
	}
	if more := len(v.lines) - maxLines; more > 0 {
		out.indented(indent, "and "+counted(more, "more line"))
	}
	examples := strings.Join(v.objects[:min(len(v.objects), maxExamples)], ", ")
	if more := len(v.objects) - maxExamples; more > 0 {
		examples += fmt.Sprintf(" and %d more", more)
	}
	out.indented(indent, "for "+examples)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// count returns the last line.
func (s *summary) count() string {
	var parts []string
	for _, action := range actions {
		parts = append(parts, fmt.Sprint(s.actions[action], " to ", action))
	}
	line := strings.Join(parts, ", ")
	if s.omissions > 0 {
		line += fmt.Sprintf("; %d not previewed", s.omissions)
	}
	if s.uncertain > 0 {
		line += fmt.Sprintf(", which makes %d of the changes uncertain", s.uncertain)
	}
	return line
}
