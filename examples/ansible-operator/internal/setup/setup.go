// Package setup has what the commands share: the flags, the Ansible project, a log for a terminal and a REST mapper.
package setup

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/api/meta"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // for a kubeconfig that uses OIDC
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// WithPlainLog gives ctx a logger for a person at a terminal.
func WithPlainLog(ctx context.Context) context.Context {
	write := func(_, line string) { fmt.Fprintln(os.Stderr, line) }
	return logr.NewContext(ctx, funcr.New(write, funcr.Options{LogInfoLevel: new("")}))
}

// NewRESTMapper returns the usual mapper, with a deadline: it takes no context, and every request waits behind its
// discovery.
func NewRESTMapper(config *rest.Config, c *http.Client) (meta.RESTMapper, error) {
	limited := *c
	limited.Timeout = 30 * time.Second
	return apiutil.NewDynamicRESTMapper(config, &limited)
}
