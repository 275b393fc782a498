package kube

import (
	"context"
	"net/http"
	"net/url"
	"slices"
)

// NetworkPolicy has the fields that decide what a pod may send.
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
	}
}

// NetworkPolicies returns the namespace's.
func (c *Client) NetworkPolicies(ctx context.Context) ([]NetworkPolicy, error) {
	var list struct{ Items []NetworkPolicy }
	err := c.do(ctx, http.MethodGet, "/apis/networking.k8s.io/v1/namespaces/"+url.PathEscape(c.Namespace)+"/networkpolicies", nil, &list)
	return list.Items, err
}

// BindsEgress reports whether the policy applies to what a pod with these labels sends.
func (p *NetworkPolicy) BindsEgress(labels map[string]string) bool {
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
	return slices.Contains(p.Spec.PolicyTypes, "Egress")
}
