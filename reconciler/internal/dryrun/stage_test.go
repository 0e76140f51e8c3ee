package dryrun

import (
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

const configMaps = "/api/v1/namespaces/shop/configmaps"

// server has the ConfigMap "stored". It answers a write with what was sent, and fails the test unless that is a dry run.
type server struct{ t *testing.T }

func (s server) RoundTrip(req *http.Request) (*http.Response, error) {
	const stored = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":"stored","uid":"1"},"data":{"a":"1"}}`
	answer := func(code int, body string) (*http.Response, error) {
		return kubehttp.Response(req, code, []byte(body)), nil
	}
	body, _ := io.ReadAll(req.Body)
	switch {
	case req.Method != http.MethodGet && !kubehttp.IsDryRun(req, body):
		s.t.Errorf("%s %s is real", req.Method, req.URL)
	case req.Method == http.MethodPost:
		return answer(http.StatusCreated, string(body))
	case req.Method == http.MethodPut:
		return answer(http.StatusOK, string(body))
	case req.URL.Path == configMaps:
		return answer(http.StatusOK, `{"apiVersion":"v1","kind":"ConfigMapList","items":[`+stored+`]}`)
	case req.URL.Path == configMaps+"/stored":
		return answer(http.StatusOK, stored)
	}
	return answer(http.StatusNotFound, `{"kind":"Status","code":404,"reason":"NotFound"}`)
}

func configMap(name, value string) string {
	return `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":"` + name + `"},"data":{"a":"` + value + `"}}`
}

func TestAStageAnswersAsIfItsWritesWereReal(t *testing.T) {
	type step struct {
		method, path, body string
		code               int
		has, lacks         string
	}
	create := step{"POST", configMaps, configMap("new", "2"), 201, "", ""}
	for name, c := range map[string]struct {
		steps   []step
		pruning bool
		changes string
	}{
		"a create is read back": {steps: []step{
			create, {"GET", configMaps + "/new", "", 200, `"a":"2"`, ""}, {"GET", configMaps, "", 200, `"new"`, ""},
			{"POST", configMaps, configMap("new", "3"), 409, "AlreadyExists", ""},
		}, changes: "create new;"},
		"a deletion is not": {steps: []step{
			{"DELETE", configMaps + "/stored", `{"dryRun":[]}`, 200, "", ""}, {"GET", configMaps + "/stored", "", 404, "", ""},
			{"GET", configMaps, "", 200, "", `"stored"`},
		}, changes: "delete stored;"},
		"the pruner's deletion":        {[]step{{"DELETE", configMaps + "/stored", "", 200, "", ""}}, true, "prune stored;"},
		"an edit":                      {steps: []step{{"PUT", configMaps + "/stored", configMap("stored", "2"), 200, "", ""}}, changes: "change stored;"},
		"a write that changes nothing": {steps: []step{{"PUT", configMaps + "/stored", configMap("stored", "1"), 200, "", ""}}},
		"a scratch object":             {steps: []step{create, {"DELETE", configMaps + "/new", "", 200, "", ""}}},
		"the run's own dry run": {steps: []step{
			{"POST", configMaps + "?dryRun=All", configMap("new", "2"), 201, "", ""}, {"GET", configMaps + "/new", "", 404, "", ""},
		}},
		"exec":     {steps: []step{{"POST", "/api/v1/namespaces/shop/pods/p/exec", "", 403, "real write", ""}}},
		"an Event": {steps: []step{{"POST", "/api/v1/namespaces/shop/events", configMap("e", ""), 201, "", ""}}},
		"a kind that is only called Event": {
			steps: []step{{"POST", "/apis/calendar.example.com/v1/namespaces/shop/events", configMap("e", ""), 201, "", ""}}, changes: "create e;",
		},
	} {
		t.Run(name, func(t *testing.T) {
			transport := Transport{Stage: &Stage{}, Next: server{t}, Pruning: c.pruning}
			for _, s := range c.steps {
				resp, err := transport.RoundTrip(httptest.NewRequest(s.method, s.path, strings.NewReader(s.body)))
				tc.Must(t, err)
				body, _ := kubehttp.Buffer(resp)
				if resp.StatusCode != s.code || !strings.Contains(string(body), s.has) || strings.Contains(string(body), cmp.Or(s.lacks, "\x00")) {
					t.Errorf("%s %s: %d %s", s.method, s.path, resp.StatusCode, body)
				}
			}
			var changes string
			for _, change := range transport.Stage.Changes() {
				switch {
				case change.Before == nil:
					changes += "create " + change.After.GetName() + ";"
				case change.Pruned:
					changes += "prune " + change.Before.GetName() + ";"
				case change.After == nil:
					changes += "delete " + change.Before.GetName() + ";"
				default:
					changes += "change " + change.After.GetName() + ";"
				}
			}
			tc.Equal(t, changes, c.changes)
		})
	}
}
