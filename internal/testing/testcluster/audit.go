package testcluster

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

const audited = "audited"

func (c *Cluster) configureAudit() (err error) {
	c.auditDir, err = os.MkdirTemp("", "audit")
	if err != nil {
		return err
	}
	policy := filepath.Join(c.auditDir, "policy")
	c.env.ControlPlane.APIServer.Configure().
		Set("audit-policy-file", policy).
		Set("audit-log-path", filepath.Join(c.auditDir, "log"))
	return os.WriteFile(policy, []byte(`apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted]
rules: [{level: Request, userGroups: [`+audited+`]}]`), 0o600)
}

// Audited returns the credentials of an administrator whose requests are logged.
func (c *Cluster) Audited(t testing.TB, name string) *rest.Config {
	t.Helper()
	logins.Lock()
	defer logins.Unlock()
	user, err := c.env.AddUser(
		envtest.User{Name: name, Groups: []string{audited, "system:masters"}},
		&rest.Config{QPS: -1},
	)
	Must(t, err)
	return user.Config()
}

// Writes returns what the audit log has of a user's requests that may change something, apart from the dry runs.
func (c *Cluster) Writes(t testing.TB, user string) (writes []string, dryRuns int) {
	t.Helper()
	log, err := os.ReadFile(filepath.Join(c.auditDir, "log"))
	Must(t, err)
	for line := range bytes.Lines(log) {
		var e struct {
			Stage, Verb, RequestURI string
			User                    struct{ Username string }
			ObjectRef               struct{ Resource, Subresource string }
			RequestObject           json.RawMessage
		}
		err := json.Unmarshal(line, &e) // the last may be half written
		if err != nil || e.User.Username != user {
			continue
		}
		isRead := e.Verb == "list" || e.Verb == "watch" ||
			e.Verb == "get" && !strings.Contains(" exec attach portforward proxy ", " "+e.ObjectRef.Subresource+" ")
		optionsInBody := strings.HasPrefix(e.Verb, "delete") && e.RequestObject != nil
		switch {
		case isRead, strings.HasSuffix(e.ObjectRef.Resource, "reviews"):
		case !strings.Contains(e.RequestURI, "dryRun=All"),
			optionsInBody && !bytes.Contains(e.RequestObject, []byte(`"dryRun":["All"]`)):
			writes = append(writes, e.Verb+" "+e.RequestURI)
		case e.Stage == "RequestReceived":
			dryRuns++
		}
	}
	return writes, dryRuns
}
