package kubernetes

import (
	"context"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/sable/sable/internal/base/retry"
)

// createPod returns the pod as admitted. After an error, mayExist says whether a try may have made it all the same.
//
// The name must be one that nobody else would choose: after a try whose outcome is unknown,
// a pod of that name is taken to be the result. The end of ctx stops the retries, but
// not a try that is under way, or the pod could come into being after it was removed.
func (c *cluster) createPod(ctx context.Context, manifest *corev1.Pod) (created *corev1.Pod, mayExist bool, err error) {
	get := c.request(http.MethodGet, "pods").Name(manifest.Name)
	create := c.request(http.MethodPost, "pods").Param("fieldValidation", metav1.FieldValidationStrict).Body(manifest)
	err = withRetries(ctx, func() error {
		created = &corev1.Pod{}
		if mayExist { // looking comes first, since a quota would count the pod a second time
			if err := sendOnce(ctx, get, created); !apierrors.IsNotFound(err) {
				return err
			}
		}
		err := sendOnce(context.WithoutCancel(ctx), create, created)
		if mayExist && apierrors.IsAlreadyExists(err) {
			return sendOnce(ctx, get, created)
		}
		mayExist = mayExist || wasConnected(err) && statusOf(err).Code/100 != 4
		return err
	})
	return created, mayExist, err
}

// deletePod is harmless for a pod that is gone. With no grace, it does not wait for the pod's node.
func (c *cluster) deletePod(ctx context.Context, name string, graceSeconds int64) error {
	err := send(ctx, c.request(http.MethodDelete, "pods").Name(name).Body(metav1.NewDeleteOptions(graceSeconds)), nil)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// followPod calls each with every later state of a pod, until ctx ends. It returns nil once the
// pod is gone, and an error if it may not watch. It outlasts the server's restart. client-go's
// informers would do this too, but they need the permission to list pods.
func (c *cluster) followPod(ctx context.Context, name, version string, each func(*corev1.Pod)) error {
	pauses := retryPolicy.Pauses()
	for first := true; ; first = false {
		gone, err := c.watchPod(ctx, name, version, each)
		if gone {
			return nil
		} else if first && apierrors.IsForbidden(err) { // later it may be a server that is starting, which forbids everything
			return err
		}
		if err := retry.Sleep(ctx, pauses.NextBackOff()); err != nil {
			return err
		}
		// The server may have forgotten what happened meanwhile.
		now := &corev1.Pod{}
		if err := send(ctx, c.request(http.MethodGet, "pods").Name(name), now); apierrors.IsNotFound(err) {
			return nil
		} else if err == nil {
			each(now)
			version = "" // the pod's own may be too old to watch from
		}
	}
}

func (c *cluster) watchPod(ctx context.Context, name, version string, each func(*corev1.Pod)) (gone bool, err error) {
	request := c.request(http.MethodGet, "pods").Param("watch", "true").Param("fieldSelector", "metadata.name="+name).Param("resourceVersion", version)
	ctx, wrap := traced(ctx)
	watcher, err := request.Watch(ctx)
	if err != nil {
		return false, wrap(err)
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		state, ok := event.Object.(*corev1.Pod)
		if !ok { // it is an error's Status
			break
		}
		each(state)
		if event.Type == watch.Deleted {
			return true, nil
		}
	}
	return false, nil
}

// lastWarning returns the message of a pod's latest warning event, or "" if none can be had.
func (c *cluster) lastWarning(ctx context.Context, name string) string {
	var events corev1.EventList
	err := send(ctx, c.request(http.MethodGet, "events").Param("fieldSelector", "type=Warning,involvedObject.name="+name), &events)
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	return slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message
}
