package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
)

// containerStatuses has those of the init containers first.
func containerStatuses(state *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(state.Status.InitContainerStatuses, state.Status.ContainerStatuses)
}

// containerStatus returns the zero value for a container that has none yet.
func containerStatus(state *corev1.Pod, name string) corev1.ContainerStatus {
	for _, status := range containerStatuses(state) {
		if status.Name == name {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// condition returns the zero value for one that the pod lacks.
func condition(state *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range state.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

// oneLine makes the cluster's text fit for a message.
func oneLine(message string) string {
	return termsafe.Line(strings.TrimSuffix(strings.Join(strings.Fields(message), " "), "."), 400)
}

// unschedulable returns the scheduler's reason, or "".
func unschedulable(state *corev1.Pod) string {
	if c := condition(state, corev1.PodScheduled); c.Status == corev1.ConditionFalse {
		why, _, _ := strings.Cut(c.Message, ". ") // what follows is on preemption and claims
		return oneLine(cmp.Or(why, c.Reason))
	}
	return ""
}

// disruption says how the cluster is ending a pod, or is "".
func disruption(state *corev1.Pod) string {
	status, target, deleted := &state.Status, condition(state, corev1.DisruptionTarget), state.DeletionTimestamp != nil
	switch {
	case status.Reason == "DeadlineExceeded":
		return "its pod reached its deadline"
	case status.Phase == corev1.PodFailed && status.Reason != "":
		return fmt.Sprintf("the node %s ended its pod as %s: %s", oneLine(state.Spec.NodeName), oneLine(status.Reason), oneLine(status.Message))
	case deleted && target.Status == corev1.ConditionTrue:
		return "the cluster evicted its pod: " + oneLine(cmp.Or(target.Message, target.Reason))
	case deleted:
		return errGone.Error()
	}
	return ""
}

// startFailure returns why a pod that is starting never will, or nil.
func startFailure(state *corev1.Pod) error {
	if why := disruption(state); why != "" {
		return errdefs.Unavailablef("the sandbox could not start: %s; try again", why)
	}
	for _, c := range containerStatuses(state) {
		if end := c.State.Terminated; end != nil && (end.ExitCode != 0 || c.Name != initContainer) {
			remedy := "check that the node can run the image, and that the guest is from the same build as this program"
			if c.Name == initContainer {
				remedy = "set guest_image to Sable's image of this version, or else use an image that has sh, head, chmod and uname"
			}
			return errdefs.Unavailablef("the pod's %s container, of the image %s, ended with status %d: %s; %s", c.Name, oneLine(c.Image), end.ExitCode, oneLine(cmp.Or(end.Message, end.Reason)), remedy)
		}
		switch wait := cmp.Or(c.State.Waiting, &corev1.ContainerStateWaiting{}); wait.Reason {
		case "", "ContainerCreating", "PodInitializing": // any other reason is the name of an error that the kubelet has met
		case "InvalidImageName":
			return errdefs.Invalidf("the cluster refuses the image name %q: %s; correct it", oneLine(c.Image), oneLine(wait.Message))
		case pullFailed, registryDown, pullBackOff: // the kubelet tries again; see pulls
		case "ErrImageNeverPull", "SignatureValidationFailed":
			return cannotPull(state, c)
		case "ImageInspectError":
			return errdefs.Unavailablef("the node %s could not look up %s (%s): %s; check the name, and the node's container runtime",
				oneLine(state.Spec.NodeName), oneLine(c.Image), wait.Reason, oneLine(wait.Message))
		default:
			return errdefs.Unavailablef("the node %s could not make the pod's %s container (%s): %s; check the template against the node",
				oneLine(state.Spec.NodeName), c.Name, oneLine(wait.Reason), oneLine(wait.Message))
		}
	}
	return nil
}

// Reasons for which a container waits until the kubelet has tried its pull again.
const (
	pullFailed   = "ErrImagePull"
	registryDown = "RegistryUnavailable"
	pullBackOff  = "ImagePullBackOff"
)

func cannotPull(state *corev1.Pod, c corev1.ContainerStatus) error {
	return errdefs.Unavailablef("the node %s could not pull %s: %s; check the name, and give the registry's credentials with pull_secrets",
		oneLine(state.Spec.NodeName), oneLine(c.Image), oneLine(c.State.Waiting.Message))
}

// pulls follows the pulls of a pod that is starting. The kubelet reports a wrong name and a
// registry's bad moment alike, so each pull gets a second try. It counts tries and not time,
// because the status shows the old failure for as long as the next download takes.
type pulls struct {
	progress  io.Writer
	backedOff []string // the containers whose first try has failed
	failure   error    // of a pull that has not succeeded yet
}

// failedTwice takes each state of the pod, and reports whether a second try has failed too.
func (p *pulls) failedTwice(state *corev1.Pod) bool {
	previous := p.failure
	p.failure = nil
	for _, c := range containerStatuses(state) {
		switch cmp.Or(c.State.Waiting, &corev1.ContainerStateWaiting{}).Reason {
		case pullFailed, registryDown:
			p.failure = cannotPull(state, c)
			if slices.Contains(p.backedOff, c.Name) {
				return true
			}
		case pullBackOff: // older kubelets leave the cause out of its message
			p.failure = cmp.Or(p.failure, previous, cannotPull(state, c))
			if !slices.Contains(p.backedOff, c.Name) {
				p.backedOff = append(p.backedOff, c.Name)
			}
		}
	}
	if previous == nil && p.failure != nil {
		fmt.Fprintf(p.progress, "sable: waiting for a second try: %v\n", p.failure)
	}
	return false
}

func (p *pod) Postmortem() backend.Postmortem {
	wait, cause := statusDelay, p.stream.err()
	if cause == nil { // the host has given up on the guest, so nothing is about to be reported
		wait = 0
	} else if errors.Is(cause, errCut) {
		wait /= 5
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	state, err := p.await(ctx, func(state *corev1.Pod) bool {
		return disruption(state) != "" || containerStatus(state, sandboxContainer).State.Terminated != nil
	})
	node := oneLine(state.Spec.NodeName)
	switch end := containerStatus(state, sandboxContainer).State.Terminated; {
	case disruption(state) != "":
		return backend.Postmortem{Log: disruption(state)}
	case errors.Is(err, errGone):
		return backend.Postmortem{Log: err.Error()}
	case end != nil && end.Reason == "OOMKilled":
		return backend.Postmortem{OOM: true}
	case cause != nil && !errors.Is(cause, io.EOF):
		return backend.Postmortem{Log: fmt.Sprintf("%v, on the way to the node %s", cause, node)}
	case end != nil:
		return backend.Postmortem{Log: oneLine(fmt.Sprintf("its container ended with status %d %s", end.ExitCode, end.Message))}
	case condition(state, corev1.PodReady).Status == corev1.ConditionFalse: // while its containers run, only the node controller sets that
		return backend.Postmortem{Log: "the cluster has lost the node " + node}
	}
	return backend.Postmortem{Log: "the node " + node + " has reported nothing, and may be lost"}
}
