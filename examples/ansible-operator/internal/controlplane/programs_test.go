package controlplane

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

func TestADownloadIsCheckedAndKept(t *testing.T) {
	var archive bytes.Buffer
	packed := gzip.NewWriter(&archive)
	writer := tar.NewWriter(packed)
	tc.Must(t, errors.Join(writer.AddFS(fstest.MapFS{
		"controller-tools/envtest/etcd":           {Data: []byte("store")},
		"controller-tools/envtest/kube-apiserver": {Data: []byte("server")},
	}), writer.Close(), packed.Close()))
	hashes := map[string]string{"/right": fmt.Sprintf("%x", sha512.Sum512(archive.Bytes())), "/wrong": "abc"}
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/archive":
			_, _ = w.Write(archive.Bytes())
		case "/empty":
		case "/page":
			fmt.Fprint(w, "<html>Please log in</html>")
		default:
			fmt.Fprintf(w, "releases: {v%s: {envtest-v%s.tar.gz: {hash: '%s', selfLink: 'http://%s/archive'}}}",
				version, release, hashes[r.URL.Path], r.Host)
		}
	}))
	defer mirror.Close()
	t.Setenv(assetsVariable, "")
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_DATA_HOME", "")

	for index, want := range map[string]string{"/wrong": "checksum", "/empty": "does not list", "/page": "no list of"} {
		_, err := FindPrograms(t.Context(), mirror.URL+index)
		tc.Contains(t, err, want, "set KUBEBUILDER_ASSETS")
	}
	for _, index := range []string{"/right", "/wrong"} { // the second is not asked
		folder, err := FindPrograms(t.Context(), mirror.URL+index)
		tc.Must(t, err)
		content, err := os.ReadFile(filepath.Join(folder, "kube-apiserver"))
		tc.Must(t, err)
		tc.Equal(t, string(content), "server")
	}
}
