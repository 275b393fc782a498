package e2bapi

import (
	"net/http"
	"net/netip"
	"slices"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/egress"
)

// everywhere is E2B's word for all traffic, names and IPv6 included.
const everywhere = "0.0.0.0/0"

// outbound is what a create and an update say of where the code may connect.
type outbound struct{ AllowOut, DenyOut []string }

// rules returns those that o asks for, given the template's. They are nil if it asks for just the template's.
// Older SDKs allow the internet unasked, so that opens nothing more and is no error.
func (o outbound) rules(internet *bool, template []string) ([]string, error) {
	var excepted []string
	for _, denied := range o.DenyOut {
		if prefix, err := netip.ParsePrefix(denied); err == nil {
			denied = prefix.Masked().String()
		} else if _, err := netip.ParseAddr(denied); err != nil {
			return nil, errdefs.Invalidf("`denyOut` has %.100q, and takes only addresses and ranges; to keep names out, list the others in `allowOut`", denied)
		}
		excepted = append(excepted, "!"+denied)
	}
	allowed := append([]string{}, o.AllowOut...)
	if i := slices.Index(allowed, everywhere); i >= 0 && slices.Contains(template, egress.Internet) {
		allowed[i] = egress.Internet
	}
	// What is allowed wins over what is denied, as in E2B.
	switch {
	case len(allowed) > 0 || isFalse(internet) || slices.Contains(o.DenyOut, everywhere):
		return allowed, nil
	case len(excepted) > 0:
		return slices.Concat(template, excepted), nil
	}
	return nil, nil
}

// describeNetwork returns the rules in E2B's terms, and whether they have the whole internet.
func (sb *sandbox) describeNetwork() (network object, open bool) {
	allowed, denied := []string{}, []string{}
	for _, rule := range sb.AllowHosts() {
		switch {
		case rule == egress.Internet:
			open = true
		case egress.IsException(rule):
			denied = append(denied, rule[1:])
		default:
			allowed = append(allowed, rule)
		}
	}
	if !open {
		denied = append(denied, everywhere)
	}
	return object{"allowOut": allowed, "denyOut": denied}, open
}

func updateNetwork(x *exchange, sb *sandbox) error {
	var in struct {
		outbound
		Internet *bool `json:"allow_internet_access"`
	}
	var all options
	if err := x.read(&in, &all); err != nil {
		return err
	}
	if err := all.only("", "allowOut", "denyOut", "allow_internet_access"); err != nil {
		return err
	}
	rules, err := in.rules(in.Internet, sb.MaxHosts())
	if err != nil {
		return err
	} else if rules == nil {
		rules = sb.MaxHosts()
	}
	if err := sb.SetAllowHosts(x.ctx(), x.caller, rules); err != nil {
		return errdefs.Classf(err, "%s", errdefs.Spelling(fieldName).Message(err))
	}
	return x.reply(http.StatusNoContent, nil)
}
