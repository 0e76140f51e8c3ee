package test

import (
	"encoding/xml"
	"path/filepath"
	"strings"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
)

func TestTheRepeatedCommandKeepsWhatDecidesTheCase(t *testing.T) {
	c, err := parse([]string{"-f", "a.yaml", "-f", "it's b.yaml", "-n", "shop", "--junit=out.xml", "--case=w", "-o", "json"})
	tc.Must(t, err)
	tc.Equal(t, c.repeat("w/create/error-1"),
		`ansible-operator test --filename=a.yaml --filename='it'\''s b.yaml' --namespace=shop --case=w/create/error-1`)
}

func TestWrongFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"a.yaml": "write -f a.yaml", "--kubeconfig=x": "never uses a cluster", "-o xml": "text or json",
		"-j 0": "1 or more", "--run-timeout=0": "more than 0",
	} {
		_, err := parse(strings.Fields(args))
		tc.Contains(t, err, want)
	}
}

func TestSettingsAsPeopleSaveThem(t *testing.T) {
	read := func(content string) (settings, error) {
		return readSettings(filepath.Join(tc.Folder(t, map[string]string{"s": content}), "s"))
	}
	got, err := read("\uFEFF---\r\nexec:\r\n  - command: version\r\n    stdout: 7\r\n")
	tc.Must(t, err)
	tc.Equal(t, got.Exec, []verify.Answer{{Command: "version", Stdout: "7"}})
	_, err = read("exec: [{command: a, output: b}]")
	tc.Contains(t, err, `unknown field "output"`, "stdout")
}

func TestJUnitHasEachVerdict(t *testing.T) {
	report := &verify.Report{
		Samples: []verify.Sample{{Name: "w", Error: "it is stuck", Checks: []verify.Coverage{
			{Check: verify.Rerun, Ran: 1, Planned: 1}, {Check: verify.Kill, Ran: 2, Planned: 2}, {Check: verify.Edit, Skipped: "no edit"},
		}}},
		Findings: []verify.Finding{
			{Check: verify.Rerun, Sample: "w", Object: "A", Accepted: "fine"},
			{Check: verify.Kill, Sample: "w", Object: "B <&\x00>"},
			{Check: verify.RBAC, Object: "pods"},
		},
	}
	var read struct {
		Suites []junitSuite `xml:"testsuite"`
	}
	tc.Must(t, xml.Unmarshal(junit(report), &read))
	own, rights := read.Suites[0], read.Suites[1]
	tc.Equal(t, []int{own.Tests, own.Failures, own.Errors, own.Skipped, rights.Failures}, []int{4, 1, 1, 1, 1})
	tc.Contains(t, own.Cases[1].Failure.Text, "B <&")
}
