package watches

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	yamlnodes "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/playloop-io/playloop/runner/ansible"
)

const maxFile = 1 << 20

// read returns the entries that it could make out, and every problem.
func read(ctx context.Context, path string, project *ansible.Project) ([]*entry, error) {
	content, err := readText(path)
	if err != nil {
		return nil, err
	}
	// The values come from the YAML 1.1 parser that ansible-operator uses, where `no` is false.
	// Only the lines come from this one.
	var document yamlnodes.Node
	documents := yamlnodes.NewDecoder(bytes.NewReader(content))
	if err := documents.Decode(&document); errors.Is(err, io.EOF) {
		log.FromContext(ctx).Info("The file has no watches", "file", path)
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s is not valid YAML: %w", path, err)
	}
	var more yamlnodes.Node
	if err := documents.Decode(&more); err == nil && more.Content[0].Tag != "!!null" {
		log.FromContext(ctx).
			Info("Only the first YAML document is read: remove the --- to use what follows it", "file", path, "line", more.Line)
	}
	asJSON, err := yaml.YAMLToJSON(content)
	if err != nil {
		return nil, fmt.Errorf("%s is not valid YAML: %w", path, err)
	}
	var items []json.RawMessage
	list := document.Content[0]
	if err := json.Unmarshal(asJSON, &items); err != nil || len(items) != len(list.Content) {
		return nil, fmt.Errorf(`%s:%d: the file must be a list: begin each entry with "- version:"`, path, list.Line)
	}

	var entries []*entry
	var problems []error
	for i, item := range items {
		e := &entry{file: path, number: i + 1, node: list.Content[i]}
		e.decode(item)
		e.validate(project)
		sameKind := func(other *entry) bool { return other.kind() == e.kind() }
		if first := slices.IndexFunc(entries, sameKind); first >= 0 && e.Kind != "" {
			e.problem("kind", "entry %d has the same group, version and kind: remove one of them", first+1)
		} else if first := slices.IndexFunc(entries, e.isVersionOf); first >= 0 {
			e.warnings = append(e.warnings, remark{"version", fmt.Sprintf("entry %d has the same kind in another version, "+
				"so each object runs for both, one after the other: keep one version, unless their selectors differ", first+1)})
		}
		for _, warning := range e.warnings {
			log.FromContext(ctx).Info("Warning: " + e.describe(warning))
		}
		for _, problem := range e.problems {
			problems = append(problems, errors.New(e.describe(problem)))
		}
		entries = append(entries, e)
	}
	return entries, errors.Join(problems...)
}

// readText returns the file as UTF-8, with the environment's variables put in.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("the watches file cannot be read: correct its path: %w", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if err != nil {
		return nil, fmt.Errorf("the watches file cannot be read: %w", err)
	}
	if len(content) > maxFile {
		return nil, fmt.Errorf("%s is over the limit of 1 MiB: move large vars into the roles", path)
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err != nil {
		return nil, fmt.Errorf("%s: save it as UTF-8: %w", path, err)
	}
	return []byte(os.Expand(string(content), func(name string) string {
		if value, set := os.LookupEnv(name); set {
			return value
		}
		return "${" + name + "}"
	})), nil
}

// remark is a problem or a warning about one key, such as "finalizer.role".
type remark struct{ key, text string }

func (e *entry) problem(key, format string, args ...any) {
	e.problems = append(e.problems, remark{key, fmt.Sprintf(format, args...)})
}

func (e *entry) describe(r remark) string {
	name := fmt.Sprint("entry ", e.number)
	if e.Kind != "" {
		name += " (" + e.Kind + ")"
	}
	return fmt.Sprintf("%s:%d: %s: %s", e.file, lineOf(e.node, r.key), name, r.text)
}

// lineOf returns the line of a dotted key, or of the nearest thing that holds it.
func lineOf(node *yamlnodes.Node, path string) int {
	line := node.Line
	for key := range strings.SplitSeq(path, ".") {
		for i := 0; node.Kind == yamlnodes.MappingNode && i+1 < len(node.Content); i += 2 {
			if strings.EqualFold(node.Content[i].Value, key) {
				line, node = node.Content[i].Line, node.Content[i+1]
				break
			}
		}
	}
	return line
}
