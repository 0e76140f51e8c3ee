package redact

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"testing"
)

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

func TestAPasswordIsMaskedInEachEncoding(t *testing.T) {
	var secrets Secrets
	secrets.Add([]byte("p@ss w/rd:1234"))
	for _, encoded := range []string{
		"p%40ss%20w/rd%3A1234", "p%40ss+w%2Frd%3A1234", "p%40ss%20w%2Frd%3A1234", "7040737320772f72643a31323334",
	} {
		if got := secrets.Mask("db://me:" + encoded + "@db"); got != "db://me:********@db" {
			t.Errorf("%q became %q", encoded, got)
		}
	}
	for _, user := range []string{"a", "ab", "abc"} {
		header := base64.StdEncoding.EncodeToString([]byte(user + ":p@ss w/rd:1234\n"))
		if got := secrets.Mask(header); len(got) > len(header)-10 {
			t.Errorf("%q became %q", header, got)
		}
	}
}

func TestWhatIsPublicIsNotMasked(t *testing.T) {
	var secrets Secrets
	secrets.Spare("galaxy.ansible.com", "shop")
	secrets.Add([]byte("galaxy"))
	secrets.Add([]byte("shop-password"))
	const want = "no kind galaxy.ansible.com in shop for ******** with ********"
	if got := secrets.Mask("no kind galaxy.ansible.com in shop for galaxy with shop-password"); got != want {
		t.Error(got)
	}
}

func TestWhatDiffersStillDoesOnceMasked(t *testing.T) {
	editor := Editor{Seen: &Secrets{}, Others: &Secrets{}}
	for _, value := range []string{"first", "second", "images:\nregistry/app:1.0\nregistry/app:2.0\n"} {
		editor.Seen.Add([]byte(value))
	}
	editor.Others.Add([]byte("true"))
	editor.Others.Add([]byte("long enough"))
	for _, c := range [][4]string{
		{`"first"`, `"first"`, `"********"`, `"********"`},
		{`"a first"`, `"b first"`, `"a ********"`, `"b ********"`},
		{`"u:first@h"`, `"u:second@h"`, `"u:********@h"`, `"u:********(changed)@h"`},
		{`"u:gone@h"`, `"u:second@h"`, `"u:********@h"`, `"u:********(changed)@h"`},
		{`"a=first\nb=second"`, `"a=second\nb=first"`, `"a=********\nb=********"`, `"a=********(changed)\nb=********(changed)"`},
		{`"a=1\nb=first"`, `"a=2\nb=first"`, `"a=1\nb=********"`, `"a=2\nb=********"`},
		{`{"image":"registry/app:1.0"}`, `{"image":"registry/app:2.0"}`, `{"image":"registry/app:1.0"}`, `{"image":"registry/app:2.0"}`},
		{`["true","long enough"]`, `["true","long enough"]`, `["true","********"]`, `["true","********"]`},
		{
			`[{"name":"a","value":"first"}]`, `[{"name":"b","value":"second"},{"name":"a","value":"first"}]`,
			`[{"name":"a","value":"********"}]`, `[{"name":"b","value":"********"},{"name":"a","value":"********"}]`,
		},
	} {
		var before, after any
		if err := errors.Join(json.Unmarshal([]byte(c[0]), &before), json.Unmarshal([]byte(c[1]), &after)); err != nil {
			t.Fatal(err)
		}
		before, after = editor.Mask(before, after)
		got, _ := json.Marshal([]any{before, after})
		if want := "[" + c[2] + "," + c[3] + "]"; string(got) != want {
			t.Errorf("%s and %s became %s, want %s", c[0], c[1], got, want)
		}
	}
}
