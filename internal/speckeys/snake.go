package speckeys

import (
	"regexp"
	"slices"
	"strings"
)

var (
	acronyms      = []string{"HTTP", "URL", "IP"}
	digitsBetween = regexp.MustCompile(`([a-zA-Z])(\d+)([a-zA-Z]\d+)`)
)

// SnakeCase gives the variable names that ansible-operator gives. Roles depend
// on the odd ones too, such as "_z_ip_code" for "ZIPCode".
func SnakeCase(key string) string {
	key = strings.Trim(digitsBetween.ReplaceAllString(key, "$1 $2 $3"), " ")
	capital := key != "" && isUpper(key[0])
	for _, acronym := range acronyms {
		key = setApart(key, acronym)
	}
	words := splitWords(key)
	name := strings.ToLower(strings.Join(words, "_"))
	if capital && !slices.Contains(acronyms, strings.ToUpper(words[0])) {
		return "_" + name
	}
	return name
}

// setApart puts separators around the first occurrence of an acronym, or of its plural.
func setApart(key, acronym string) string {
	before, after, found := strings.Cut(key, acronym)
	if !found {
		return key
	}
	if rest, plural := strings.CutPrefix(after, "s"); plural {
		acronym, after = acronym+"S", rest
	}
	if before != "" || after == "" {
		before += "_"
	}
	if after != "" {
		after = "_" + after
	}
	return before + acronym + after
}

// splitWords keeps the empty words between separators. A change of case never leaves a word's first letter alone.
func splitWords(key string) (words []string) {
	start := 0
	for i := range len(key) {
		inner := i > start && i+1 < len(key)
		switch {
		case strings.IndexByte(" -_", key[i]) >= 0:
			words, start = append(words, key[start:i]), i+1
		case inner && isUpper(key[i]) && isLower(key[i+1]):
			words, start = append(words, key[start:i]), i
		case inner && isLower(key[i]) && isUpper(key[i+1]):
			words, start = append(words, key[start:i+1]), i+1
		}
	}
	return append(words, key[start:])
}

func isUpper(c byte) bool { return 'A' <= c && c <= 'Z' }
func isLower(c byte) bool { return 'a' <= c && c <= 'z' }
