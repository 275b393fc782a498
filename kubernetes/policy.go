package kubernetes

import (
	"context"

	"github.com/sable/sable/internal/fault"
)

// checkPolicies is the other half of the probe, which shows only that policies
// are enforced. One that shields the listener would stop it too, and since
// policies add up, another may open what the probe does not try.
func (c *cluster) checkPolicies(ctx context.Context, labels map[string]string) error {
	policies, err := c.NetworkPolicies(ctx)
	if err != nil {
		return c.failure("list the NetworkPolicies", err)
	}
	denied := false
	for _, policy := range policies {
		if !policy.BindsEgress(labels) {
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
	return nil
}
