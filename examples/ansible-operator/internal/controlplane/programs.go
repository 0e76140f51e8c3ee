package controlplane

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/yaml"
)

const (
	// version is exact, so that a copy from an earlier day is found without the network.
	version        = "1.34.1"
	release        = version + "-" + runtime.GOOS + "-" + runtime.GOARCH
	assetsVariable = "KUBEBUILDER_ASSETS"
)

// FindPrograms returns the folder with etcd and kube-apiserver: that in KUBEBUILDER_ASSETS, or else setup-envtest's,
// into which it downloads them once. The index lists envtest's releases, and is empty for envtest's own.
func FindPrograms(ctx context.Context, index string) (string, error) {
	if folder := os.Getenv(assetsVariable); folder != "" {
		if program := missingFrom(folder); program != "" {
			return "", fmt.Errorf("%s is %s, which has no %s: set it to a folder with etcd and kube-apiserver, "+
				"or unset it to have them downloaded", assetsVariable, folder, program)
		}
		return filepath.Abs(folder)
	}
	store, err := envtest.SetupEnvtestDefaultBinaryAssetsDirectory()
	folder := filepath.Join(store, release)
	if err == nil && missingFrom(folder) != "" {
		err = download(ctx, cmp.Or(index, envtest.DefaultBinaryAssetsIndexURL), folder)
	}
	if err != nil {
		return "", fmt.Errorf("etcd and kube-apiserver %s could not be downloaded: %w. "+
			"To do without a download, set %s to a folder that has both", version, err, assetsVariable)
	}
	return filepath.Abs(folder)
}

func missingFrom(folder string) (program string) {
	for _, program := range []string{"etcd", "kube-apiserver"} {
		if _, err := os.Stat(filepath.Join(folder, program)); err != nil {
			return program
		}
	}
	return ""
}

func download(ctx context.Context, indexURL, folder string) error {
	client := &http.Client{Timeout: 10 * time.Minute}
	text, err := read(ctx, client, indexURL)
	if err != nil {
		return err
	}
	var index struct {
		Releases map[string]map[string]struct{ Hash, SelfLink string }
	}
	if err := yaml.Unmarshal(text, &index); err != nil {
		return fmt.Errorf("the index is no list of envtest releases: %w", err)
	}
	name := "envtest-v" + release + ".tar.gz"
	entry, found := index.Releases["v"+version][name]
	if !found {
		return fmt.Errorf("the index does not list %s", name)
	}
	archive, err := read(ctx, client, entry.SelfLink)
	if err != nil {
		return err
	}
	if fmt.Sprintf("%x", sha512.Sum512(archive)) != entry.Hash {
		return fmt.Errorf("%s does not have the checksum that the index gives", name)
	}
	return unpack(archive, folder)
}

// read takes any answer but 200 for an error.
func read(ctx context.Context, client *http.Client, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %s", request.URL.Redacted(), response.Status)
	}
	return io.ReadAll(response.Body)
}

// unpack puts the archive's files side by side in the folder, as setup-envtest expects them.
func unpack(archive []byte, folder string) error {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o750); err != nil {
		return err
	}
	files := tar.NewReader(unzipped)
	for {
		header, err := files.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case header.Typeflag != tar.TypeReg:
			continue
		}
		if err := install(files, filepath.Join(folder, path.Base(header.Name))); err != nil {
			return err
		}
	}
}

// install never leaves half a program under its name, where a later or a parallel test would find it.
func install(content io.Reader, target string) error {
	file, err := os.CreateTemp(filepath.Dir(target), ".download-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = io.Copy(file, content)
	err = errors.Join(err, file.Chmod(0o555), file.Close())
	if err != nil {
		return err
	}
	return os.Rename(file.Name(), target)
}
