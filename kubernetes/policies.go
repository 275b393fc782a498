package kubernetes

import (
	"context"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

// checkPolicies covers what a probe cannot. A policy that shields the listener would stop
// the probe even of a pod whose own traffic is not restricted. And since policies add up,
// another may open a way that the probe does not try.
func (c *cluster) checkPolicies(ctx context.Context, podLabels, listenerLabels labels.Set) error {
	var policies networkingv1.NetworkPolicyList
	if err := send(ctx, c.request(http.MethodGet, "networkpolicies").AbsPath("/apis/networking.k8s.io/v1"), &policies); err != nil {
		return c.failure("list the NetworkPolicies", err)
	}
	denied, shield, admitted := false, "", false
	for _, policy := range policies.Items {
		name, spec := oneLine(policy.Name), &policy.Spec
		selector, err := metav1.LabelSelectorAsSelector(&spec.PodSelector)
		if err != nil {
			return errdefs.Unavailablef("the selector of the NetworkPolicy %s is not valid: %s; correct it", name, oneLine(err.Error()))
		}
		if selector.Matches(listenerLabels) && slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			shield = "the NetworkPolicy " + name
			admitted = admitted || slices.ContainsFunc(spec.Ingress, opensListener)
		}
		if !selector.Matches(podLabels) || !slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
			continue
		}
		if len(spec.Egress) > 0 {
			return errdefs.Unavailablef("the NetworkPolicy %s would let the code send traffic; have it leave out pods labelled %s=%s, or give sandboxes another namespace than %s",
				name, labelName, sandboxName, c.namespace)
		}
		denied = true
	}
	if !denied {
		return errdefs.Unavailablef("no NetworkPolicy keeps the code from sending traffic; apply Sable's to the namespace %s", c.namespace)
	}
	if shield != "" && !admitted {
		return errdefs.Unavailablef("%s shields Sable's listener, so a probe proves nothing; apply Sable's policies, which open its port %d, to the namespace %s",
			shield, podmsg.ListenerPort, c.namespace)
	}
	return nil
}

// opensListener reports whether a rule lets every sender reach the listener's port.
func opensListener(rule networkingv1.NetworkPolicyIngressRule) bool {
	return len(rule.From) == 0 && (len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, coversListener))
}

func coversListener(ports networkingv1.NetworkPolicyPort) bool {
	switch {
	case ports.Protocol == nil || *ports.Protocol != corev1.ProtocolTCP:
		return false
	case ports.Port == nil:
		return true
	case ports.Port.Type != intstr.Int:
		return false
	case ports.EndPort == nil:
		return ports.Port.IntVal == podmsg.ListenerPort
	}
	return ports.Port.IntVal <= podmsg.ListenerPort && podmsg.ListenerPort <= *ports.EndPort
}
