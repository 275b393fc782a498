package sable

import (
	"context"

	"github.com/sable/sable/internal/host/egress"
)

// OpenWithGateway is Open for a test that gives the gateway its own resolver and dialer.
func OpenWithGateway(ctx context.Context, b Backend, spec Spec, adjust func(*egress.Config)) (*Sandbox, error) {
	plan, err := spec.plan()
	if err != nil {
		return nil, err
	}
	s, err := boot(ctx, b, spec, plan, bootExtras{gateway: adjust})
	if err != nil {
		return nil, err
	}
	return s, s.activate(ctx, s.Policy())
}
