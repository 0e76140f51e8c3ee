package kubehttp

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
)

// SetRequestBody replaces the body of a request.
func SetRequestBody(req *http.Request, body []byte) {
	req.ContentLength, req.TransferEncoding = int64(len(body)), nil
	req.GetBody = func() (io.ReadCloser, error) {
		if len(body) == 0 {
			return http.NoBody, nil
		}
		return io.NopCloser(bytes.NewReader(body)), nil
	}
	req.Body, _ = req.GetBody()
}

// Buffer reads a response's body and leaves it readable.
func Buffer(resp *http.Response) ([]byte, error) {
	body, err := io.ReadAll(resp.Body)
	_ = resp.Body.Close()
	SetResponseBody(resp, body)
	return body, err
}

// SetResponseBody replaces the body of a response.
func SetResponseBody(resp *http.Response, body []byte) {
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
}

// StatusBody returns an error as the API server sends it.
func StatusBody(err *apierrors.StatusError) []byte {
	status := err.ErrStatus
	status.APIVersion, status.Kind = "v1", "Status"
	body, _ := json.Marshal(status) // plain fields
	return body
}

// Refusal answers a request as the API server would.
func Refusal(req *http.Request, err *apierrors.StatusError) *http.Response {
	if req.Body != nil {
		// Many clients read no answer until they have sent everything.
		_, _ = io.CopyN(io.Discard, req.Body, 256<<20)
		_ = req.Body.Close()
	}
	resp := Response(req, int(err.ErrStatus.Code), StatusBody(err))
	if details := err.ErrStatus.Details; details != nil && details.RetryAfterSeconds > 0 {
		resp.Header.Set("Retry-After", strconv.Itoa(int(details.RetryAfterSeconds)))
	}
	return resp
}

// Response answers a request with JSON, which every client takes whatever it has asked for.
func Response(req *http.Request, code int, body []byte) *http.Response {
	resp := &http.Response{
		StatusCode: code, Status: strconv.Itoa(code) + " " + http.StatusText(code), Request: req,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}},
	}
	SetResponseBody(resp, body)
	return resp
}
