package watches

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	yamlnodes "go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/playloop-io/playloop/runner/ansible"
)

// keys has one field for each key of an entry. Names match in any case.
type keys struct {
	Group, Version, Kind string
	Playbook, Role       string
	Vars                 map[string]any
	Finalizer            *finalizerKeys
	Selector             metav1.LabelSelector
	Blacklist            []schema.GroupVersionKind
	AllowAnsibleVars     []string

	ReconcilePeriod, Timeout duration
	MaxRetries               *uint64
	MaxRunnerArtifacts       uint
	MaxUnready               uint
	Revision                 string

	ManageStatus, SnakeCaseParameters, MarkUnsafe        bool
	WatchDependentResources, WatchClusterScopedResources bool
	WatchReferencedResources, WatchAnnotationsChanges    bool
	WatchLabelsChanges, InterruptOnChange                bool
	PruneChildren, WaitForChildren, RunOnce              bool
}

type finalizerKeys struct {
	Name, Playbook, Role string
	Vars                 map[string]any
}

type entry struct {
	keys
	file   string
	number int
	node   *yamlnodes.Node

	problems, warnings []remark
	play, cleanup      *ansible.Play // nil if missing
	selector           labels.Selector
}

func (e *entry) kind() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: e.Group, Version: e.Version, Kind: e.Kind}
}

func (e *entry) isVersionOf(other *entry) bool {
	return e.Kind != "" && e.kind().GroupKind() == other.kind().GroupKind()
}

func (e *entry) decode(item json.RawMessage) {
	e.keys = keys{ManageStatus: true, SnakeCaseParameters: true, MarkUnsafe: true, WatchDependentResources: true}
	e.decodeMapping(item, reflect.ValueOf(&e.keys).Elem(), "")
}

// decodeMapping goes key by key, where encoding/json would stop at the first problem and pass over a misspelling.
func (e *entry) decodeMapping(mapping json.RawMessage, into reflect.Value, prefix string) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(mapping, &fields); err != nil {
		e.problem(prefix, "%s is not a mapping: write its keys on indented lines, as key: value", mapping)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		key, value := prefix+name, fields[name]
		field := into.FieldByNameFunc(func(candidate string) bool { return strings.EqualFold(candidate, name) })
		switch {
		case !field.IsValid():
			e.warnings = append(
				e.warnings,
				remark{key, fmt.Sprintf("the key %q is unknown and has no effect: check its spelling", key)},
			)
		case string(value) == "null":
		case field.Type() == reflect.TypeFor[*finalizerKeys]():
			e.Finalizer = &finalizerKeys{}
			e.decodeMapping(value, field.Elem(), key+".")
		case field.Type() == reflect.TypeFor[metav1.LabelSelector]():
			e.decodeMapping(value, field, key+".")
		default:
			if decodeValue(value, field) != nil {
				e.problem(key, "%s cannot be %.80s: write %s", key, value, expected(field))
			}
		}
	}
}

// decodeValue takes a number or a boolean where text is wanted, as ansible-operator does,
// and keeps the numbers in vars exact.
func decodeValue(value json.RawMessage, into reflect.Value) error {
	if vars, ok := into.Addr().Interface().(*map[string]any); ok {
		return kubejson.Unmarshal(value, vars)
	}
	return yaml.Unmarshal(value, into.Addr().Interface())
}

func expected(field reflect.Value) string {
	switch field.Interface().(type) {
	case duration:
		return "a duration such as 30s, 5m or 1h30m"
	case bool:
		return "true or false, without quotes"
	case string:
		return "text"
	case uint, *uint64:
		return "a whole number, 0 or more"
	case []string:
		return "a list of names"
	case map[string]string:
		return "a mapping whose values are text"
	case map[string]any:
		return "a mapping of names to values"
	}
	return "a list of mappings"
}

func (e *entry) validate(project *ansible.Project) {
	for _, required := range [][2]string{{"version", e.Version}, {"kind", e.Kind}} {
		if required[1] == "" {
			e.problem(required[0], "the key %q is missing: add it", required[0])
		}
	}
	if e.Playbook+e.Role == "" {
		e.problem("", "there is nothing to run: add a role or a playbook")
	}
	if e.WaitForChildren && !e.ManageStatus {
		e.problem("waitForChildren", "waitForChildren shows in the status, and manageStatus is false: remove one of them")
	}
	if len(e.Revision) > 128 {
		e.problem("revision", "the revision is longer than 128 bytes: use a version or a commit")
	}
	e.play = e.find(project, "", e.Playbook, e.Role)
	var err error
	e.selector, err = metav1.LabelSelectorAsSelector(&e.Selector)
	if err != nil {
		e.problem("selector", "the selector is invalid: %v", err)
	}

	f := e.Finalizer
	if f == nil {
		return
	}
	if f.Name == "" {
		e.problem("finalizer", `the finalizer has no name: add one such as "example.com/finalizer"`)
	} else if flaws := validation.IsQualifiedName(f.Name); flaws != nil {
		e.problem(
			"finalizer.name",
			`%q cannot name a finalizer: use one such as "example.com/finalizer": %s`,
			f.Name,
			flaws[0],
		)
	}
	switch {
	case f.Playbook+f.Role != "":
		e.cleanup = e.find(project, "finalizer.", f.Playbook, f.Role)
	case len(f.Vars) == 0:
		e.problem("finalizer", "the finalizer has nothing to run: add a role, a playbook, or vars for the entry's own")
	default:
		e.cleanup = e.play
	}
}

func (e *entry) find(project *ansible.Project, prefix, playbook, role string) *ansible.Play {
	key, play := prefix+"playbook", project.Playbook(playbook)
	switch {
	case playbook == "" && role == "":
		return nil
	case playbook == "":
		key, play = prefix+"role", project.Role(role)
	case role != "":
		e.warnings = append(
			e.warnings,
			remark{prefix + "role", "the role has no effect beside a playbook: remove one of them"},
		)
	}
	if err := play.Validate(); err != nil {
		e.problem(key, "%v", err)
		return nil
	}
	return play
}

type duration time.Duration

func (d *duration) UnmarshalJSON(value []byte) error {
	parsed, err := time.ParseDuration(strings.Trim(string(value), `"`))
	if parsed < 0 {
		return fmt.Errorf("%v is negative", parsed)
	}
	*d = duration(parsed)
	return err
}
