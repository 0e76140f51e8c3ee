package setup

import (
	"errors"
	"regexp"
	"strings"
)

const quotedPart = `'[^']*'|"(?:[^"\\]|\\.)*"|\\.`

var (
	wordPattern   = regexp.MustCompile(`(?s)(?:[^\s'"\\]|` + quotedPart + `)+`)
	quotedPattern = regexp.MustCompile(`(?s)` + quotedPart)
)

// splitWords reads --ansible-args as ansible-runner does, with Python's shlex: # begins no comment, and between
// double quotes a backslash escapes only a quote or itself.
func splitWords(line string) ([]string, error) {
	if len(line) > 1 && line[0] == '\'' && line[len(line)-1] == '\'' {
		line = line[1 : len(line)-1] // a pod's args keep the quotes that a shell would take off
	}
	if strings.TrimSpace(wordPattern.ReplaceAllString(line, "")) != "" {
		return nil, errors.New("--ansible-args has an open quote, or ends in a backslash: close or remove it")
	}
	words := wordPattern.FindAllString(line, -1)
	for i, word := range words {
		words[i] = quotedPattern.ReplaceAllStringFunc(word, unquote)
	}
	return words, nil
}

func unquote(part string) string {
	switch part[0] {
	case '\\':
		return part[1:]
	case '"':
		return strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(part[1 : len(part)-1])
	}
	return part[1 : len(part)-1]
}
