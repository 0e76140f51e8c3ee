package rights

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/apicall"
)

func TestAListOfMetadataIsNeededOnlyByARun(t *testing.T) {
	var r Recorder
	server := apicall.RoundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusForbidden, Body: http.NoBody}, nil
	})
	req := httptest.NewRequest(http.MethodGet, "/apis/batch/v1/namespaces/ns/jobs", nil)
	req.Header.Set("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
	if _, err := r.Wrap(server).RoundTrip(req); err != nil {
		t.Fatal(err)
	}
	if missing, refused := r.Missing(nil), r.Refused(); len(missing)+len(refused) > 0 {
		t.Errorf("a search needs %v, and was refused %v", missing, refused)
	}
	r.Note(apicall.Parse(req), events.Task{}, nil)
	if missing := r.Missing(nil); len(missing) != 1 {
		t.Errorf("the run needs %v", missing)
	}
}
