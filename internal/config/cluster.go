package config

import (
	"fmt"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/sable/sable/internal/amount"
	"github.com/sable/sable/kubernetes"
)

// ClusterOptions returns the template's, with a deadline that follows its limits.
func (t *Template) ClusterOptions() kubernetes.Options {
	options := t.Cluster
	if served, err := t.Limits.Served(); err == nil { // Load has refused any other
		options.Lifetime = max(served.MaxLifetime, served.MaxTimeout)
	}
	return options
}

func (c *Config) readCluster(o *kubernetes.Options) reader {
	return mapping(map[string]reader{
		"kubeconfig":      parsed(&o.Kubeconfig, c.hostPath),
		"context":         text(&o.Context),
		"namespace":       text(&o.Namespace),
		"pull_secrets":    texts(&o.PullSecrets, nil),
		"guest_image":     text(&o.GuestImage),
		"seccomp_profile": text(&o.SeccompProfile),
		"cpu_request":     parsed(&o.CPURequest, amount.Number),
		"memory_request":  parsed(&o.MemoryRequest, amount.Size),
		"start_timeout":   parsed(&o.StartTimeout, amount.Time),
		"node_selector":   pairs(&o.NodeSelector, "label", "LABEL"),
		"tolerations": func(n node) error {
			if n.Kind != yaml.SequenceNode {
				return n.errorf("a list belongs here; write it as [{key: a, operator: Exists}], or as [] for none")
			}
			o.Tolerations = make([]kubernetes.Toleration, len(n.Content))
			for i, item := range n.Content {
				if err := readToleration(&o.Tolerations[i])(n.child(item, "", item.Line)); err != nil {
					return err
				}
			}
			return nil
		},
	})
}

// readToleration keeps Kubernetes's spelling, so that one can be pasted from a manifest.
func readToleration(t *kubernetes.Toleration) reader {
	optional := func(target *string) reader {
		return func(n node) error {
			if n.Kind == yaml.ScalarNode && n.Value == "" {
				return nil
			}
			return text(target)(n)
		}
	}
	return mapping(map[string]reader{
		"key": optional(&t.Key), "operator": text(&t.Operator), "value": optional(&t.Value), "effect": optional(&t.Effect),
		"tolerationSeconds": parsed(&t.Seconds, func(text string) (*int64, error) {
			seconds, err := strconv.ParseInt(text, 10, 64)
			if err != nil {
				return nil, fmt.Errorf("%q is not a number of seconds; give a whole number", text)
			}
			return &seconds, nil
		}),
	})
}
