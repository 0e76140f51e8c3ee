package reconcilertest

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
)

// caseVariable is how a finding's case is run alone.
const caseVariable = "PLAYLOOP_CASE"

// Verify shows that what setup adds to a manager is safe to run again: twice in a row, after a kill at any write,
// after a 500 for any request, and after an edit. It fails the test with the report if there is a finding.
//
// It takes the place of [Cluster.Start], brings its own stand-in, and deletes what it has made. Nothing else may
// use the operator's kinds on the API server meanwhile. The scheme and the log are the Cluster's.
func (c *Cluster) Verify(setup func(manager.Manager) error, opts verify.Options) *verify.Report {
	c.t.Helper()
	opts.Scheme, opts.Log = c.Scheme(), c.logger()
	opts.Case = cmp.Or(os.Getenv(caseVariable), opts.Case)
	if opts.Repeat == nil {
		opts.Repeat = func(name string) string {
			test := strings.ReplaceAll(regexp.QuoteMeta(c.t.Name()), "/", "$/^")
			return fmt.Sprintf("%s=%s go test -run '^%s$'", caseVariable, name, test)
		}
	}
	server := verify.Server{Admin: c.admin, Operator: c.Config, Namespace: c.Namespace}
	report, err := verify.Run(c.t.Context(), []verify.Server{server}, setup, opts)
	c.must(err)
	if opts.Case == "" { // the log of hundreds of runs would bury the report
		c.mu.Lock()
		c.log.Reset()
		c.mu.Unlock()
	}
	if len(report.Open()) > 0 || report.Incomplete() {
		c.t.Error("\n" + report.String())
	} else {
		c.t.Log("\n" + report.String())
	}
	return report
}
