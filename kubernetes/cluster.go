package kubernetes

import (
	"context"
	"errors"
	"net/http"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/httplimit"
)

// cluster is a client for one namespace. It uses client-go's REST client, since
// the typed clients would link in every API group.
type cluster struct {
	*kubeconfig
	api     *rest.RESTClient
	options *Options
	claims  cleanup.Claims
	sweeps  *rate.Limiter
}

// connect reads the kubeconfig once, and sends nothing.
func (b *driver) connect() (*cluster, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cluster != nil {
		return b.cluster, nil
	}
	k, err := loadKubeconfig(&b.options)
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	k.rest.APIPath, k.rest.GroupVersion = "/api", &corev1.SchemeGroupVersion
	k.rest.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	k.rest.UserAgent, k.rest.WarningHandler = "sable", rest.NoWarnings{}
	k.rest.QPS = -1 // no limit: the API server says when it is busy
	transport, err := rest.TransportFor(k.rest)
	if err != nil {
		return nil, k.unusable(err)
	}
	api, err := rest.RESTClientForConfigAndClient(k.rest, &http.Client{
		Transport: httplimit.Transport{Next: transport, Max: maxAnswer},
		// The transport would sign the next request too, wherever it went.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	if err != nil {
		return nil, k.unusable(err)
	}
	b.cluster = &cluster{
		kubeconfig: k, api: api, options: &b.options,
		claims: cleanup.Claims{Folder: "kubernetes", Scope: k.server + " " + k.namespace}, sweeps: rate.NewLimiter(rate.Every(time.Minute), 1),
	}
	return b.cluster, nil
}

// request starts one for a resource of the namespace. Only withRetries repeats it.
func (c *cluster) request(method, resource string) *rest.Request {
	return c.api.Verb(method).MaxRetries(0).Namespace(c.namespace).Resource(resource)
}

// failure adds the action and a remedy to an error from the API server.
func (c *cluster) failure(action string, err error) error {
	class, remedy := errdefs.Unavailablef, "check that `kubectl get pods` works"
	switch details := statusOf(err).Details; {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case apierrors.IsUnauthorized(err):
		remedy = "renew the kubeconfig's credentials"
	case apierrors.IsForbidden(err):
		remedy = "check the permissions that docs/reference/kubernetes.md lists, and the namespace's quotas, limit ranges and admission policies"
	case busy(err):
		remedy = "try again when the cluster is less busy"
	case apierrors.IsNotFound(err) && details != nil && details.Kind == "namespaces":
		remedy = "create the namespace, or name another"
	case apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		class, remedy = errdefs.Invalidf, "correct the sandbox's options"
	}
	return class("the cluster at %s could not %s in the namespace %s: %w; %s", c.server, action, c.namespace, err, remedy)
}
