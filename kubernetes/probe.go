package kubernetes

import (
	"context"
	"net/netip"

	"github.com/sable/sable/internal/base/errdefs"
)

// A NetworkPolicy does nothing unless the cluster's network plugin enforces it,
// so each pod whose code has the pod's network first tries to reach a listener.
// That is a pod too: with no policy every pod can reach every other, while this
// process may be out of their reach, or on a node, which policies do not shield.

// probe refuses a pod that can reach the listener. It is enough that either of them says so.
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
		return errdefs.Unavailablef("the pod reached Sable's listener, so the code would have the cluster's network; apply Sable's NetworkPolicy to the namespace %s, "+
			"and check that the cluster's network plugin enforces policies, or use a RuntimeClass for gVisor", in.cluster.namespace)
	} else if err != nil {
		return err
	}
	return in.cluster.checkPolicies(ctx, in.now().Labels, in.listener.pod.now().Labels)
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
		_ = in.listeners.release(in.listener) // a failed removal is retried in the background
		in.listener = nil
	}
	return err
}
