package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// Pod has the fields that Sable reads.
type Pod struct {
	Metadata struct {
		Name, ResourceVersion string
		Labels                map[string]string
		DeletionTimestamp     time.Time
	}
	Spec struct {
		NodeName, RuntimeClassName string
	}
	Status struct {
		Phase, Reason, Message                   string
		Conditions                               []Condition
		PodIPs                                   []struct{ IP string }
		InitContainerStatuses, ContainerStatuses []Container
	}
}

// Condition is one of a pod's.
type Condition struct{ Type, Status, Reason, Message string }

// Container is the status of one.
type Container struct {
	Name, Image, ImageID string
	State                struct{ Waiting, Running, Terminated *State }
}

// State is what a container is doing, or how it ended.
type State struct {
	Reason, Message string
	ExitCode        int
}

// Containers returns the status of each, those for initialising first.
func (p *Pod) Containers() []Container {
	return slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses)
}

// Container returns the zero value for one that has no status yet.
func (p *Pod) Container(name string) Container {
	all := p.Containers()
	if i := slices.IndexFunc(all, func(c Container) bool { return c.Name == name }); i >= 0 {
		return all[i]
	}
	return Container{}
}

// Condition returns the zero value for one that the pod lacks.
func (p *Pod) Condition(kind string) Condition {
	if i := slices.IndexFunc(p.Status.Conditions, func(c Condition) bool { return c.Type == kind }); i >= 0 {
		return p.Status.Conditions[i]
	}
	return Condition{}
}

func (c *Client) path(resource string) string {
	return "/api/v1/namespaces/" + url.PathEscape(c.Namespace) + "/" + resource
}

// Create makes a pod, and returns it as admitted.
func (c *Client) Create(ctx context.Context, manifest any) (*Pod, error) {
	pod := &Pod{}
	return pod, c.do(ctx, http.MethodPost, c.path("pods?fieldValidation=Strict"), manifest, pod)
}

// Delete is harmless for a pod that is gone. With no grace, it does not wait for the pod's node.
func (c *Client) Delete(ctx context.Context, name string, graceSeconds int) error {
	err := c.do(ctx, http.MethodDelete, c.path("pods/"+url.PathEscape(name)), map[string]int{"gracePeriodSeconds": graceSeconds}, nil)
	if Code(err) == http.StatusNotFound {
		return nil
	}
	return err
}

// Follow calls each with every later state of a pod, until ctx ends. It returns
// nil once the pod is gone, and an error if it may not watch. It outlasts the server's restart.
func (c *Client) Follow(ctx context.Context, pod *Pod, each func(*Pod)) error {
	const firstPause, longestPause = 100 * time.Millisecond, 3 * time.Second
	name, version := pod.Metadata.Name, pod.Metadata.ResourceVersion
	for pause, first := firstPause, true; ; pause, first = min(2*pause, longestPause), false {
		gone, err := c.watch(ctx, name, version, each)
		if gone {
			return nil
		} else if first && Code(err) == http.StatusForbidden { // a server that is starting forbids everything
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
		// The server may have forgotten what happened meanwhile.
		now := &Pod{}
		if err := c.do(ctx, http.MethodGet, c.path("pods/"+url.PathEscape(name)), nil, now); Code(err) == http.StatusNotFound {
			return nil
		} else if err == nil {
			each(now)
			version = "" // the pod's own may be too old to watch from
		}
	}
}

func (c *Client) watch(ctx context.Context, name, version string, each func(*Pod)) (gone bool, err error) {
	query := url.Values{"watch": {"1"}, "fieldSelector": {"metadata.name=" + name}, "resourceVersion": {version}}
	response, err := c.send(ctx, http.MethodGet, c.path("pods?"+query.Encode()), nil, nil)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	for events := json.NewDecoder(response.Body); ; {
		var event struct {
			Type   string
			Object Pod
		}
		if err := events.Decode(&event); err != nil || event.Type == "ERROR" {
			return false, err
		}
		if each(&event.Object); event.Type == "DELETED" {
			return true, nil
		}
	}
}

// LastWarning returns that of a pod's events, or "" if none can be had.
func (c *Client) LastWarning(ctx context.Context, pod string) string {
	type event struct {
		Message       string
		LastTimestamp time.Time
	}
	query := url.Values{"fieldSelector": {"type=Warning,involvedObject.name=" + pod}}
	events, err := List[event](ctx, c, c.path("events?"+query.Encode()))
	if err != nil || len(events) == 0 {
		return ""
	}
	return slices.MaxFunc(events, func(a, b event) int { return a.LastTimestamp.Compare(b.LastTimestamp) }).Message
}
