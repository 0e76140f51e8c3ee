package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/playloop-io/playloop/runner"
)

const (
	lifetime    = 90 * 24 * time.Hour
	renewBefore = 30 * 24 * time.Hour
)

// issueCertificate keeps a valid certificate in a Secret, and asks to run again when it is due for renewal.
func issueCertificate(ctx context.Context, site *SecureSite, req runner.Request) (runner.Result, error) {
	c, err := req.Cluster.Client()
	if err != nil {
		return runner.Result{}, err
	}
	secret := secretOf(site)
	var pair tls.Certificate
	_, err = controllerutil.CreateOrUpdate(ctx, c, secret, func() error {
		pair, err = keyPair(secret)
		if err == nil && pair.Leaf.VerifyHostname(site.Spec.Host) == nil && time.Until(pair.Leaf.NotAfter) > renewBefore {
			return nil
		}
		secret.Data, err = selfSigned(site.Spec.Host, lifetime)
		if err == nil {
			pair, err = keyPair(secret)
		}
		return err
	})
	if err != nil {
		return runner.Result{}, err
	}
	return runner.Result{
		Outputs:      map[string]any{"tls_secret": secret.Name, "tls_serial": pair.Leaf.SerialNumber.Text(16)},
		Status:       map[string]any{"expires": pair.Leaf.NotAfter},
		RequeueAfter: time.Until(pair.Leaf.NotAfter) - renewBefore,
	}, nil
}

func keyPair(secret *corev1.Secret) (tls.Certificate, error) {
	return tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
}

func selfSigned(host string, valid time.Duration) (map[string][]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{DNSNames: []string{host}, NotBefore: time.Now(), NotAfter: time.Now().Add(valid)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return map[string][]byte{
		corev1.TLSCertKey:       pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		corev1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
	}, err
}
