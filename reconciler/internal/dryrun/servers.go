package dryrun

import (
	"bytes"
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/playloop-io/playloop/internal/live"
)

// Servers tells which APIs can be trusted with a dry run. An aggregated API may ignore the parameter, and write.
type Servers struct {
	// Client is the operator's. Without one, only the built-in APIs are trusted.
	Client rest.Interface

	known sync.Map // whether each schema.GroupVersion is trusted
}

// HonoursDryRuns reports an API that kube-apiserver is known to serve itself.
func (s *Servers) HonoursDryRuns(ctx context.Context, api schema.GroupVersion) bool {
	if scheme.Scheme.IsVersionRegistered(api) || api.Group == "apiextensions.k8s.io" || api.Group == registration {
		return true
	}
	trusted, isKnown := s.known.Load(api)
	if !isKnown {
		trusted = s.Client != nil && s.isLocal(ctx, api)
		s.known.Store(api, trusted)
	}
	return trusted.(bool)
}

const registration = "apiregistration.k8s.io"

func (s *Servers) isLocal(ctx context.Context, api schema.GroupVersion) bool {
	ctx, cancel := context.WithTimeout(ctx, live.Timeout)
	defer cancel()
	get := func(path ...string) ([]byte, error) {
		return s.Client.Get().AbsPath(path...).SetHeader("Accept", "application/json").DoRaw(ctx)
	}
	service := &object{}
	body, err := get("/apis", registration, "v1/apiservices", api.Version+"."+api.Group)
	if err == nil {
		err = service.UnmarshalJSON(body)
	}
	if err == nil {
		name, _, _ := unstructured.NestedString(service.Object, "spec", "service", "name")
		return name == ""
	}
	// Few users may read an APIService, and all may read a schema. That of a CRD has a title of its own.
	body, err = get("/openapi/v3/apis", api.Group, api.Version)
	return err == nil && bytes.Contains(body, []byte(`"title":"Kubernetes CRD Swagger"`))
}
