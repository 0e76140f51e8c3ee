package lane

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/runner"
)

// Relay lets subprocesses through the tap of their run, on to its gateway session.
// All lanes share one, since the Python client keeps a discovery cache for each URL.
type Relay struct {
	server      *http.Server
	url         string
	certificate []byte
	clusters    sync.Map // by token
}

// A run that is killed breaks its connections, which is not worth a log line.
var silent = log.New(io.Discard, "", 0)

// NewRelay listens on loopback. It speaks TLS because client-go sends no token over plain HTTP.
func NewRelay() (*Relay, error) {
	pair, err := selfSigned()
	if err != nil {
		return nil, err
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: pair.Certificate[0]})
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
	if err != nil {
		return nil, err
	}
	r := &Relay{url: "https://" + listener.Addr().String(), certificate: certificate}
	r.server = &http.Server{Handler: r, ReadHeaderTimeout: time.Minute, ErrorLog: silent}
	go func() { _ = r.server.Serve(listener) }() // until Close
	return r, nil
}

func selfSigned() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	own := &x509.Certificate{
		Subject: pkix.Name{CommonName: "playloop relay"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
	}
	der, err := x509.CreateCertificate(rand.Reader, own, own, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

// Close ends all connections.
func (r *Relay) Close() { _ = r.server.Close() }

func (r *Relay) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	_, token, _ := strings.Cut(req.Header.Get("Authorization"), " ")
	found, known := r.clusters.Load(token)
	if !known {
		http.Error(w, "the run has ended", http.StatusUnauthorized)
		return
	}
	cluster := found.(*tappedCluster)
	req.Header.Del("Authorization")
	proxy := httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(cluster.gateway) },
		Transport: cluster.tap,
		ErrorLog:  silent,
		ErrorHandler: func(w http.ResponseWriter, req *http.Request, err error) {
			if cluster.run.killed.Err() != nil { // a process that is being killed must not go on to its next step
				_, _ = io.Copy(io.Discard, req.Body)
				select {
				case <-req.Context().Done():
				case <-time.After(5 * time.Second):
				}
			}
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	}
	proxy.ServeHTTP(w, req)
}

// tappedCluster is the [runner.Cluster] of a run: its gateway session, behind a tap.
type tappedCluster struct {
	run     *Run
	session runner.Cluster

	once    sync.Once
	err     error
	gateway *url.URL
	tap     tap
	token   string
}

func (c *tappedCluster) connect() error {
	c.once.Do(func() { c.err = c.dial() })
	return c.err
}

func (c *tappedCluster) dial() error {
	config, err := c.session.Config()
	if err != nil {
		return err
	}
	c.gateway, err = url.Parse(config.Host)
	if err != nil {
		return err
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return err
	}
	c.tap, c.token = tap{c.run, transport}, rand.Text()
	c.run.lane.Relay.clusters.Store(c.token, c)
	return nil
}

func (c *tappedCluster) close() {
	c.once.Do(func() { c.err = errKilled })
	c.run.lane.Relay.clusters.Delete(c.token)
}

// Client calls the tap on the caller's goroutine, so that a finding can name the caller.
func (c *tappedCluster) Client() (client.Client, error) {
	if err := c.connect(); err != nil {
		return nil, err
	}
	direct, err := c.session.Client()
	if err != nil {
		return nil, err
	}
	config := &rest.Config{Host: c.gateway.String(), QPS: -1, WarningHandler: rest.NoWarnings{}}
	config.ContentType = "application/json"
	return client.New(config, client.Options{
		Scheme: direct.Scheme(), Mapper: direct.RESTMapper(), HTTPClient: &http.Client{Transport: c.tap},
	})
}

func (c *tappedCluster) Config() (*rest.Config, error) {
	if err := c.connect(); err != nil {
		return nil, err
	}
	relay := c.run.lane.Relay
	return &rest.Config{
		Host: relay.url, BearerToken: c.token, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: relay.certificate},
	}, nil
}
