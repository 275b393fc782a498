package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/sable/sable/internal/base/retry"
	"github.com/sable/sable/internal/base/termsafe"
)

const (
	// requestTimeout bounds one try of a request that is not a stream.
	requestTimeout = 30 * time.Second
	maxAnswer      = 64 << 20
	// maxFailures bounds the tries to a server that fails, or cannot be reached. The pauses add up to about 6 seconds.
	maxFailures = 7
)

// retryPolicy has a wide jitter, which spreads out the clients that have collided on one quota. Tests shorten its pauses.
var retryPolicy = retry.Policy{First: 100 * time.Millisecond, Longest: 3200 * time.Millisecond, Jitter: 0.5, For: 45 * time.Second}

// requestError is the error of one try. Its message is escaped, since the server wrote it.
type requestError struct {
	cause     error
	connected bool // so the server may have received the request
}

func (e *requestError) Error() string { return termsafe.Line(e.cause.Error(), 600) }
func (e *requestError) Unwrap() error { return e.cause }

// traced returns the context for one try, and a function that turns its error into a requestError.
// The context also keeps client-go from logging to standard error.
func traced(ctx context.Context) (context.Context, func(error) error) {
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	return httptrace.WithClientTrace(klog.NewContext(ctx, klog.Logger{}), trace), func(err error) error {
		if err == nil {
			return nil
		}
		return &requestError{cause: err, connected: connected.Load()}
	}
}

// send is sendOnce with retries, for a request that is harmless to repeat.
func send(ctx context.Context, request *rest.Request, answer runtime.Object) error {
	return withRetries(ctx, func() error { return sendOnce(ctx, request, answer) })
}

// sendOnce decodes into answer, unless that is nil. The request has a goroutine of its own,
// because client-go heeds no context while it waits for a credential plugin.
func sendOnce(ctx context.Context, request *rest.Request, answer runtime.Object) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ctx, wrap := traced(ctx)
	done := make(chan rest.Result, 1)
	go func() { done <- request.Do(ctx) }()
	select {
	case result := <-done:
		if answer == nil {
			return wrap(result.Error())
		}
		return wrap(result.Into(answer))
	case <-time.After(requestTimeout):
		cancel()
		return wrap(fmt.Errorf("the server or the kubeconfig's plugin did not answer within %s", requestTimeout))
	case <-ctx.Done():
		return wrap(ctx.Err())
	}
}

// withRetries repeats try for as long as its error may pass, and returns the last one.
func withRetries(ctx context.Context, try func() error) error {
	failures, refusals := 0, 0
	err := retryPolicy.Do(ctx, func() error {
		err := try()
		again := busy(err)
		if apierrors.IsUnauthorized(err) { // client-go has now renewed a plugin's credentials
			refusals++
			again = refusals == 1
		} else if failing(err) {
			failures++
			again = failures < maxFailures
		}
		if !again {
			return retry.Stop(err)
		}
		if seconds, _ := apierrors.SuggestsClientDelay(err); seconds > 0 {
			return retry.After(time.Duration(seconds)*time.Second, err)
		}
		return err
	})
	if err != nil && errors.Is(ctx.Err(), context.Canceled) && !errors.Is(err, context.Canceled) {
		return fmt.Errorf("%w, after: %w", context.Canceled, err)
	}
	return err
}

// statusOf returns the server's refusal, or the zero value for any other error.
func statusOf(err error) metav1.Status {
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return refusal.Status()
	}
	return metav1.Status{}
}

// busy reports whether the server turned a request away because of others. Each
// new pod updates the namespace's ResourceQuota, and those that lose that race get a conflict.
func busy(err error) bool { return apierrors.IsTooManyRequests(err) || apierrors.IsConflict(err) }

// failing reports whether the server or the way to it failed. An untrusted
// certificate or a failed sign-in does not count, since no wait mends them.
func failing(err error) bool {
	if code := statusOf(err).Code; code != 0 {
		return code == http.StatusRequestTimeout || code >= http.StatusInternalServerError
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return !lookup.IsNotFound
	}
	_, network := errors.AsType[*net.OpError](err)
	return network || wasConnected(err) || errors.Is(err, io.EOF)
}

func wasConnected(err error) bool {
	failed, ok := errors.AsType[*requestError](err)
	return ok && failed.connected
}
