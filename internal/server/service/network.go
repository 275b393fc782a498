package service

import (
	"context"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/egress"
)

// maxRules is how many a request may have beyond the number of its template's.
const maxRules = 256

// within returns a request's rules in order, if they allow no more than most, which are the operator's.
func within(rules, most []string) ([]string, error) {
	if len(rules) > maxRules+len(most) {
		return nil, errdefs.Invalidf("{Network.AllowHosts} has %d rules, and %d is the most; use wildcards or ranges", len(rules), maxRules+len(most))
	}
	beyond, err := egress.Exceeding(rules, most)
	if beyond != "" {
		err = errdefs.Classf(config.ErrExceedsTemplate, "{Network.AllowHosts} has %.100q, which is more than the template allows; keep within [%s]", beyond, strings.Join(egress.Shorten(most), ", "))
	}
	return slices.Compact(slices.Sorted(slices.Values(rules))), err
}

// mostHosts returns the rules beyond which no change can take a network.
func mostHosts(n sable.Network) []string {
	if len(n.MaxHosts) > 0 {
		return n.MaxHosts
	}
	return n.AllowHosts
}

// AllowHosts returns the rules of the sandbox's network.
func (sb *Sandbox) AllowHosts() []string { return sb.sandbox.Policy().Network.AllowHosts }

// MaxHosts returns its template's rules.
func (sb *Sandbox) MaxHosts() []string { return mostHosts(sb.sandbox.Policy().Network) }

// SetAllowHosts replaces the rules with others within MaxHosts.
func (sb *Sandbox) SetAllowHosts(ctx context.Context, c Caller, rules []string) error {
	rules, err := within(rules, sb.MaxHosts())
	if err != nil {
		return err
	}
	change := sable.NetworkChange{AllowHosts: rules}
	if c.Key != "" {
		change.Key, change.KeyTenant = c.Key, c.Tenant
	}
	defer sb.Use()()
	defer sb.outdated.Store(true)
	return sb.sandbox.SetNetwork(ctx, change)
}
