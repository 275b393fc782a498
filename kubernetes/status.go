package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/kube"
	"github.com/sable/sable/internal/wall"
)

func tidy(message string) string {
	return inert.Line(strings.TrimSuffix(strings.Join(strings.Fields(message), " "), "."), 400)
}

// unschedulable returns the scheduler's reason, or "".
func unschedulable(state *kube.Pod) string {
	if c := state.Condition("PodScheduled"); c.Status == "False" {
		why, _, _ := strings.Cut(c.Message, ". ") // what follows is on preemption and claims
		return tidy(cmp.Or(why, c.Reason))
	}
	return ""
}

// disruption says how the cluster is ending a pod, or is "".
func disruption(state *kube.Pod) string {
	status, target, deleted := &state.Status, state.Condition("DisruptionTarget"), !state.Metadata.DeletionTimestamp.IsZero()
	switch {
	case status.Reason == "DeadlineExceeded":
		return "its pod reached its deadline"
	case status.Phase == "Failed" && status.Reason != "":
		return fmt.Sprintf("the node %s ended its pod as %s: %s", tidy(state.Spec.NodeName), tidy(status.Reason), tidy(status.Message))
	case deleted && target.Status == "True":
		return "the cluster evicted its pod: " + tidy(cmp.Or(target.Message, target.Reason))
	case deleted:
		return errGone.Error()
	}
	return ""
}

// doomed returns why a pod that is starting never will, or nil.
func doomed(state *kube.Pod) error {
	if why := disruption(state); why != "" {
		return fault.Unavailablef("the sandbox could not start: %s; try again", why)
	}
	for _, c := range state.Containers() {
		if end := c.State.Terminated; end != nil && (end.ExitCode != 0 || c.Name != supplier) {
			remedy := "check that the node can run the image, and that the guest is from the same build as this program"
			if c.Name == supplier {
				remedy = "set guest_image to Sable's image of this version, or else use an image that has sh, head, chmod and uname"
			}
			return fault.Unavailablef("the pod's %s container, of the image %s, ended with status %d: %s; %s", c.Name, tidy(c.Image), end.ExitCode, tidy(cmp.Or(end.Message, end.Reason)), remedy)
		}
		switch wait := cmp.Or(c.State.Waiting, &kube.State{}); wait.Reason {
		case "InvalidImageName":
			return fault.Invalidf("the cluster refuses the image name %q: %s; correct it", tidy(c.Image), tidy(wait.Message))
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "RegistryUnavailable", "SignatureValidationFailed":
			return fault.Unavailablef("the node %s could not pull %s: %s; check the name, and give the registry's credentials with pull_secrets",
				tidy(state.Spec.NodeName), tidy(c.Image), tidy(wait.Message))
		case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
			return fault.Unavailablef("the node %s could not make the pod's %s container: %s; check the template against the node", tidy(state.Spec.NodeName), c.Name, tidy(wait.Message))
		}
	}
	return nil
}

func (p *remote) Postmortem() wall.Postmortem {
	wait, cause := statusDelay, p.stream.err()
	if cause == nil { // the host has given up on the guest, so nothing is about to be reported
		wait = 0
	} else if errors.Is(cause, kube.ErrCut) {
		wait /= 5
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	state, err := p.await(ctx, func(state *kube.Pod) bool {
		return disruption(state) != "" || state.Container(sandbox).State.Terminated != nil
	})
	node := tidy(state.Spec.NodeName)
	switch end := state.Container(sandbox).State.Terminated; {
	case disruption(state) != "":
		return wall.Postmortem{Log: disruption(state)}
	case errors.Is(err, errGone):
		return wall.Postmortem{Log: err.Error()}
	case end != nil && end.Reason == "OOMKilled":
		return wall.Postmortem{OOM: true}
	case cause != nil && !errors.Is(cause, io.EOF):
		return wall.Postmortem{Log: fmt.Sprintf("%v, on the way to the node %s", cause, node)}
	case end != nil:
		return wall.Postmortem{Log: tidy(fmt.Sprintf("its container ended with status %d %s", end.ExitCode, end.Message))}
	case state.Condition("Ready").Status == "False": // with its containers running, that is the node controller's word
		return wall.Postmortem{Log: "the cluster has lost the node " + node}
	}
	return wall.Postmortem{Log: "the node " + node + " has reported nothing, and may be lost"}
}
