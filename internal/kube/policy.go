package kube

import (
	"context"
	"net/url"
	"slices"
)

// NetworkPolicy has the fields that decide what a pod may send and receive.
type NetworkPolicy struct {
	Metadata struct{ Name string }
	Spec     struct {
		PodSelector struct {
			MatchLabels      map[string]string
			MatchExpressions []struct {
				Key, Operator string
				Values        []string
			}
		}
		PolicyTypes []string
		Egress      []struct{}
		Ingress     []struct {
			From  []struct{}
			Ports []policyPort
		}
	}
}

type policyPort struct {
	Protocol string
	Port     any // a number, a name, or nil for all
	EndPort  float64
}

// NetworkPolicies returns the namespace's.
func (c *Client) NetworkPolicies(ctx context.Context) ([]NetworkPolicy, error) {
	return List[NetworkPolicy](ctx, c, "/apis/networking.k8s.io/v1/namespaces/"+url.PathEscape(c.Namespace)+"/networkpolicies")
}

// Binds reports whether the policy applies to the Ingress or the Egress of a pod with these labels.
func (p *NetworkPolicy) Binds(direction string, labels map[string]string) bool {
	for key, want := range p.Spec.PodSelector.MatchLabels {
		if value, has := labels[key]; !has || value != want {
			return false
		}
	}
	for _, e := range p.Spec.PodSelector.MatchExpressions {
		value, has := labels[e.Key]
		listed := has && slices.Contains(e.Values, value)
		if !map[string]bool{"In": listed, "NotIn": !listed, "Exists": has, "DoesNotExist": !has}[e.Operator] {
			return false
		}
	}
	return slices.Contains(p.Spec.PolicyTypes, direction)
}

// AdmitsAnyone reports whether the policy lets every sender reach a TCP port.
func (p *NetworkPolicy) AdmitsAnyone(port float64) bool {
	covers := func(ports policyPort) bool {
		first, numbered := ports.Port.(float64)
		return ports.Protocol == "TCP" && (ports.Port == nil || numbered && first <= port && port <= max(first, ports.EndPort))
	}
	for _, rule := range p.Spec.Ingress {
		if len(rule.From) == 0 && (len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, covers)) {
			return true
		}
	}
	return false
}
