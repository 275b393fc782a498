package kubernetes

import (
	"context"
	"net/netip"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/pod"
)

// A NetworkPolicy does nothing unless the cluster's network plugin enforces it,
// so each pod whose code has the pod's network first tries to reach a listener.
// That is a pod too: with no policy every pod can reach every other, while this
// process may be out of their reach, or on a node, which policies do not shield.

// probe refuses a pod that can reach the listener. Either end's word is enough.
func (in *instance) probe(ctx context.Context) error {
	own, err := in.addresses()
	if err == nil {
		err = in.liveListener(ctx, own)
	}
	if err != nil {
		return err
	}
	targets, err := in.listener.pod.addresses()
	if err != nil {
		return err
	}
	var reached bool
	if err := in.ask(ctx, targets, &reached); err != nil {
		return err
	}
	came, err := in.listener.heard(own)
	if reached || came {
		return fault.Unavailablef("the pod reached Sable's listener, so the code would have the cluster's network; apply Sable's NetworkPolicy to the namespace %s, "+
			"and check that the cluster's network plugin enforces policies, or use a RuntimeClass for gVisor", in.cluster.Namespace)
	} else if err != nil {
		return err
	}
	return in.cluster.checkPolicies(ctx, in.now().Metadata.Labels, in.listener.pod.now().Metadata.Labels)
}

// liveListener leaves the instance with one that has just answered, and has forgotten the pod's addresses.
func (in *instance) liveListener(ctx context.Context, own []netip.Addr) (err error) {
	for range 2 { // one that others have been using may have been evicted
		if in.listener == nil {
			in.listen()
		}
		if err := in.listener.await(ctx); err != nil {
			return err
		}
		if _, err = in.listener.heard(own); err == nil {
			break
		}
		_ = in.listeners.release(in.listener) // it goes on trying
		in.listener = nil
	}
	return err
}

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
