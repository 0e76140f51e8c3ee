package redact

import "testing"

func TestMask(t *testing.T) {
	var secrets Secrets
	for _, value := range []string{"hunter2", "er2-more", "abc", "first line\nsecond \"line\" here\n"} {
		secrets.Add([]byte(value))
	}
	for in, want := range map[string]string{
		"raw hunter2, encoded aHVudGVyMg==":    "raw ********, encoded ********",
		"overlap hunter2-more.":                "overlap ********.",
		"cut at hunte [cut]":                   "cut at ******** [cut]",
		"abc stays, but not YWJj":              "abc stays, but not ********",
		`"first line\nsecond \"line\" here"`:   `"********"`,
		`one line of it: second "line" here`:   "one line of it: ********",
		`escaped twice: first line\\nsecond x`: `escaped twice: ********\\nsecond x`,
	} {
		if got := secrets.Mask(in); got != want {
			t.Errorf("%q became %q, want %q", in, got, want)
		}
	}
}
