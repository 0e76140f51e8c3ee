package test

import (
	"cmp"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
)

// write prints the report, and writes the files that were asked for.
func (c *command) write(report *verify.Report) error {
	var rbacErr, junitErr error
	if c.rbacFile != "" {
		rbacErr = c.writeRBAC(report)
	}
	if c.junitFile != "" {
		junitErr = os.WriteFile(c.junitFile, junit(report), 0o666)
	}
	if c.output == "json" {
		out := json.NewEncoder(os.Stdout)
		out.SetIndent("", "  ")
		out.SetEscapeHTML(false)
		return errors.Join(out.Encode(report), rbacErr, junitErr)
	}
	fmt.Print(report)
	if isSampled(report) {
		fmt.Println("To run every case, add --time-limit=0.")
	}
	return errors.Join(rbacErr, junitErr)
}

func isSampled(report *verify.Report) bool {
	return slices.ContainsFunc(report.Samples, func(s verify.Sample) bool {
		return slices.ContainsFunc(s.Checks, func(c verify.Coverage) bool { return c.Ran < c.Planned })
	})
}

func leaseRule() rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, Verbs: []string{"create", "get", "update"},
	}
}

const roleHeader = `# Written by "ansible-operator test --write-rbac": what the runs of the samples need, and Playloop itself.
# A task that no sample reaches may need more.
`

// writeRBAC leaves the file alone if the rules are known to fall short, since it may be the project's own role.
func (c *command) writeRBAC(report *verify.Report) error {
	endsEarly := func(s verify.Sample) bool {
		return slices.ContainsFunc(s.Checks, func(c verify.Coverage) bool { return c.Check == verify.Delete && c.Ran == 0 })
	}
	if at := slices.IndexFunc(report.Samples, endsEarly); at >= 0 {
		report.Notes = append(report.Notes, fmt.Sprintf(
			"%s is not written, since %s has not gone through its whole life.", c.rbacFile, report.Samples[at].Object))
		return nil
	}
	content, err := yaml.Marshal(map[string]any{
		"apiVersion": rbacv1.SchemeGroupVersion.String(), "kind": "ClusterRole",
		"metadata": map[string]any{"name": "manager-role"}, // as in the scaffold
		"rules":    report.Rules,
	})
	if err != nil {
		return err
	}
	if err := os.WriteFile(c.rbacFile, append([]byte(roleHeader), content...), 0o666); err != nil {
		return err
	}
	report.Notes = append(report.Notes,
		c.rbacFile+" has the least ClusterRole for these runs. Each sample has gone through its life under it.")
	return nil
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Class   string        `xml:"classname,attr"`
	Name    string        `xml:"name,attr"`
	Failure *junitMessage `xml:"failure"`
	Error   *junitMessage `xml:"error"`
	Skipped *junitMessage `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// junit has a suite for each sample, and in it a test for each check.
func junit(report *verify.Report) []byte {
	var suites []junitSuite
	for _, s := range report.Samples {
		suite := junitSuite{Name: s.Name}
		for _, coverage := range s.Checks {
			suite.add(coverage, report)
		}
		if s.Error != "" {
			summary, _, _ := strings.Cut(s.Error, "\n")
			suite.Cases = append(suite.Cases, junitCase{Class: s.Name, Name: "sample", Error: &junitMessage{summary, s.Error}})
			suite.Tests++
			suite.Errors++
		}
		suites = append(suites, suite)
	}
	if slices.ContainsFunc(report.Findings, func(f verify.Finding) bool { return f.Check == verify.RBAC }) {
		suite := junitSuite{Name: rbacFolder}
		suite.add(verify.Coverage{Check: verify.RBAC, Ran: 1, Planned: 1}, report)
		suites = append(suites, suite)
	}
	content, _ := xml.MarshalIndent(struct { // these types always encode
		XMLName xml.Name     `xml:"testsuites"`
		Seconds float64      `xml:"time,attr"`
		Suites  []junitSuite `xml:"testsuite"`
	}{Seconds: report.Seconds, Suites: suites}, "", "  ")
	return []byte(xml.Header + string(content) + "\n")
}

func (s *junitSuite) add(coverage verify.Coverage, report *verify.Report) {
	test := junitCase{
		Class: s.Name, Name: string(coverage.Check), Output: fmt.Sprintf("%d of %d cases", coverage.Ran, coverage.Planned),
	}
	for _, f := range report.Open() {
		if f.Check != coverage.Check || f.Sample != s.Name && f.Check != verify.RBAC {
			continue
		}
		if test.Failure == nil {
			test.Failure = &junitMessage{Message: f.Object + " " + f.Problem}
			s.Failures++
		}
		test.Failure.Text += f.String() + "\n"
	}
	if coverage.Ran == 0 && test.Failure == nil {
		test.Skipped = &junitMessage{Message: cmp.Or(coverage.Skipped, "the time was up")}
		s.Skipped++
	}
	s.Cases = append(s.Cases, test)
	s.Tests++
}

// progress keeps one line of a terminal up to date. Anywhere else it prints nothing.
type progress struct {
	terminal *os.File
	began    time.Time
}

func newProgress(out *os.File, wanted bool) progress {
	if !wanted || !term.IsTerminal(int(out.Fd())) {
		return progress{}
	}
	return progress{out, time.Now()}
}

func (p progress) show(stage string, done, total int) {
	if p.terminal == nil {
		return
	}
	if total > 0 {
		stage += fmt.Sprintf(": %d of %d", done, total)
	}
	// The cursor goes back, so that a warning takes the place of the line.
	fmt.Fprintf(p.terminal, "\x1b[K%s (%v)\r", stage, time.Since(p.began).Round(time.Second))
}

func (p progress) clear() {
	if p.terminal != nil {
		fmt.Fprint(p.terminal, "\x1b[K")
	}
}
