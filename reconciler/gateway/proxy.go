package gateway

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/playloop-io/playloop/internal/previews"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// proxy lets subprocesses into their sessions. It speaks TLS because client-go
// drops a kubeconfig's token over plain HTTP, and has one URL for all runs
// because the Python client keeps a discovery cache for each.
type proxy struct {
	server      *http.Server
	url         string
	certificate []byte
	upstream    *url.URL
	sessions    sync.Map // by the hash of their token, so that the look-up's time tells nothing
}

// A run that is killed breaks its connections, which is not worth a log line.
var silent = log.New(io.Discard, "", 0)

func newProxy(port int, upstream *url.URL) (*proxy, error) {
	certificate, err := selfSigned()
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen(
		"tcp",
		fmt.Sprintf("127.0.0.1:%d", port),
		&tls.Config{Certificates: []tls.Certificate{certificate}},
	)
	if err != nil {
		return nil, fmt.Errorf("the gateway cannot listen: choose another port, or none: %w", err)
	}
	p := &proxy{
		url:         "https://" + listener.Addr().String(),
		certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}),
		upstream:    upstream,
	}
	p.server = &http.Server{
		Handler:           p,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          silent,
	}
	go func() { _ = p.server.Serve(listener) }() // until Close
	return p, nil
}

func (p *proxy) admit(s *Session) (token string) {
	token = rand.Text()
	if s.IsDryRun() {
		token = previews.TokenPrefix + token
	}
	p.sessions.Store(sha256.Sum256([]byte(token)), s)
	return token
}

func (p *proxy) dismiss(token string) { p.sessions.Delete(sha256.Sum256([]byte(token))) }

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	found, known := p.sessions.Load(sha256.Sum256([]byte(token)))
	if !known || !strings.EqualFold(scheme, "Bearer") {
		writeRefusal(w, apierrors.NewUnauthorized("the gateway takes only the token of a run that is in progress"))
		return
	}
	session := found.(*Session)
	(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(p.upstream) },
		Transport: roundTripper{session, session.route},
		ErrorLog:  silent,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			// Not 503: the Python client takes that for an API group with no resources.
			writeRefusal(w, apierrors.NewInternalError(fmt.Errorf("the gateway cannot reach the API server: %w", err)))
		},
	}).ServeHTTP(w, r.WithContext(withValues{r.Context(), *session.traced.Load()}))
}

// withValues is a request's context, with the values of another behind its own.
type withValues struct {
	context.Context
	behind context.Context
}

func (c withValues) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.behind.Value(key)
}

func writeRefusal(w http.ResponseWriter, err *apierrors.StatusError) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(int(err.ErrStatus.Code))
	_, _ = w.Write(kubehttp.StatusBody(err))
}

// selfSigned makes an elliptic key, which is quick to make and to shake hands with.
func selfSigned() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "playloop gateway"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-24 * time.Hour), NotAfter: time.Now().AddDate(100, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IsCA:        true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
