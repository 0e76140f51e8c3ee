package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
)

const (
	// Masking anything shorter would garble every message, and show the value by its context.
	minSecret   = 4
	minFragment = 8
	// maxPassword is the longest value that is looked for in every encoding. A longer one is a file.
	maxPassword = 512
)

// formsOf returns the ways in which a text may quote all of a value, and those in which it may quote a part.
func formsOf(value []byte) (whole, fragments []string) {
	raw := string(bytes.TrimSpace(value))
	whole = []string{raw, base64.StdEncoding.EncodeToString(value)}
	if len(raw) >= minSecret && len(raw) <= maxPassword {
		whole = append(whole, hex.EncodeToString([]byte(raw)))
		whole = append(whole, inURLs(raw)...)
		fragments = withinBase64(raw)
	}
	if len(raw) >= minSecret && strings.ContainsFunc(raw, isEscaped) {
		quoted, _ := json.Marshal(raw) // a string cannot fail
		whole = append(whole, string(quoted[1:len(quoted)-1]))
		for _, part := range slices.Concat(strings.FieldsFunc(raw, isEscaped), strings.Split(raw, "\n")) {
			fragments = append(fragments, strings.TrimSpace(part))
		}
	}
	return atLeast(minSecret, whole), atLeast(minFragment, fragments)
}

// isEscaped reports a character that quoting escapes in too many ways to list, or at which output is split.
func isEscaped(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`"'\<>&`, r) }

func atLeast(length int, forms []string) []string {
	return slices.DeleteFunc(forms, func(form string) bool { return len(form) < length })
}

// inURLs returns a value as Go, Python and Jinja's urlencode escape it. They differ on spaces, slashes and a few more.
func inURLs(raw string) []string {
	inQuery := url.QueryEscape(raw)
	strict := strings.ReplaceAll(inQuery, "+", "%20")
	asUser := url.User(raw).String()
	return []string{inQuery, strict, strings.ReplaceAll(strict, "%2F", "/"), url.PathEscape(raw), asUser}
}

// withinBase64 returns what a value becomes as a part of a longer text in base64, such as that of "user:password".
// That depends on where it begins in a group of three bytes. The characters that it shares with its neighbours are cut.
func withinBase64(raw string) (forms []string) {
	for offset := range 3 {
		encoded := base64.StdEncoding.EncodeToString(append(make([]byte, offset), raw...))
		first, end := (offset*8+5)/6, (offset+len(raw))*8/6
		forms = append(forms, encoded[first:end])
	}
	return forms
}
