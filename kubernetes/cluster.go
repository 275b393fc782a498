package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/kube"
)

// cluster is a client for one namespace.
type cluster struct {
	*kube.Client
	options *Options

	mu    sync.Mutex
	swept time.Time
}

func (b *backend) connect() (*cluster, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cluster == nil {
		client, err := kube.Connect(b.options.Kubeconfig, b.options.Context)
		if err != nil {
			return nil, err
		}
		client.Namespace = cmp.Or(b.options.Namespace, client.Namespace)
		b.cluster = &cluster{Client: client, options: &b.options}
	}
	return b.cluster, nil
}

// failure words an error from the API server.
func (c *cluster) failure(action string, err error) error {
	class, remedy := fault.Unavailablef, "check that `kubectl get pods` works"
	switch code := kube.Code(err); {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case code == http.StatusUnauthorized:
		remedy = "renew the kubeconfig's credentials"
	case code == http.StatusForbidden && strings.Contains(err.Error(), " cannot "):
		remedy = "grant the permissions that docs/kubernetes.md lists"
	case code == http.StatusForbidden:
		remedy = "see the namespace's quotas, limit ranges and admission policies"
	case code == http.StatusNotFound && strings.HasPrefix(err.Error(), "namespaces "):
		remedy = "create the namespace, or name another"
	case code == http.StatusUnprocessableEntity || code == http.StatusBadRequest:
		class, remedy = fault.Invalidf, "correct the template or the flags"
	}
	return class("the cluster at %s could not %s in the namespace %s: %w; %s", c.Server, action, c.Namespace, err, remedy)
}
