package kubernetes

import (
	"context"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/pod"
)

// checkPolicies is the other half of the probe. A policy that shields the listener
// would stop the probe of a pod that nothing holds yet, and since policies add
// up, another may open what the probe does not try.
func (c *cluster) checkPolicies(ctx context.Context, labels, listenerLabels map[string]string) error {
	policies, err := c.NetworkPolicies(ctx)
	if err != nil {
		return c.failure("list the NetworkPolicies", err)
	}
	denied, shield, admitted := false, "", false
	for _, policy := range policies {
		if policy.Binds("Ingress", listenerLabels) {
			shield, admitted = "the NetworkPolicy "+tidy(policy.Metadata.Name), admitted || policy.AdmitsAnyone(pod.ListenerPort)
		}
		if !policy.Binds("Egress", labels) {
			continue
		}
		if denied = true; len(policy.Spec.Egress) > 0 {
			return fault.Unavailablef("the NetworkPolicy %s would let the code send traffic; have it leave out pods labelled %s=%s, or give sandboxes another namespace than %s",
				tidy(policy.Metadata.Name), labelName, sandboxName, c.Namespace)
		}
	}
	if !denied {
		return fault.Unavailablef("no NetworkPolicy keeps the code from sending traffic; apply Sable's to the namespace %s", c.Namespace)
	}
	if shield != "" && !admitted {
		return fault.Unavailablef("%s shields Sable's listener, so a probe proves nothing; apply Sable's policies, which open its port %d, to the namespace %s",
			shield, pod.ListenerPort, c.Namespace)
	}
	return nil
}
