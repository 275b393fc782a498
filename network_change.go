package sable

import (
	"context"
	"slices"

	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/protocol"
)

// NetworkChange is a live sandbox's new rules, and who asks for them. Its JSON form is the audit log's.
type NetworkChange struct {
	// AllowHosts replaces the rules of [Network]. With none, nothing is allowed.
	AllowHosts []string `json:"allow_hosts"`
	// Key and KeyTenant are as in [Closure].
	Key       string `json:"key,omitempty"`
	KeyTenant string `json:"key_tenant,omitempty"`
}

// SetNetwork replaces the sandbox's rules, even while it is paused. They must lie within its spec's
// [Network] MaxHosts. When it returns, each connection that they do not allow has been cut.
func (s *Sandbox) SetNetwork(ctx context.Context, change NetworkChange) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.egress.changing.Lock()
	defer s.egress.changing.Unlock()
	if err := s.enterEvenIfPaused(); err != nil {
		return err
	}
	defer s.leave()
	err := s.egress.gateway.SetRules(change.AllowHosts, func(next egress.Effective) error {
		change.AllowHosts = next.Allow
		return s.record(ctx, &Event{Kind: EventRules, Rules: &change})
	})
	if err != nil || !s.can.Network {
		return err
	}
	// The host enforces the rules already. The relay needs them in order to listen where they lead.
	return s.guest.Ask(context.WithoutCancel(ctx), &protocol.Request{Op: protocol.OpRules, Relay: s.egress.relayConfig()}, nil)
}

// policy returns the network as it is now, with its presets spelled out and its defaults filled in.
func (e *sandboxEgress) policy() Network {
	now := e.gateway.Effective()
	n := Network{
		AllowHosts: now.Allow, AddHosts: append([]string{}, e.sandbox.spec.Network.AddHosts...), Secrets: now.Secrets,
		MaxConnections: now.MaxConnections, MaxTraffic: now.MaxBytes,
	}
	if !slices.Equal(now.Most, now.Allow) {
		n.MaxHosts = now.Most
	}
	return n
}
