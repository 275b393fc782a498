package config

import (
	"fmt"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/sable/sable/internal/config/quantity"
)

// Cluster is a template's settings for the kubernetes back end, whose Options describe each.
type Cluster struct {
	Kubeconfig     string            `doc:"the kubeconfig file (default as for kubectl)"`
	Context        string            `doc:"the kubeconfig's context (default as for kubectl)"`
	Namespace      string            `doc:"the namespace of the pods (default as for kubectl)"`
	NodeSelector   map[string]string `doc:"as in a pod's spec"`
	Tolerations    []Toleration      `doc:"as in a pod's spec"`
	PullSecrets    []string          `doc:"the names of Secrets with which the pods pull images"`
	GuestImage     string            `doc:"Sable's image of this version, for the init container; without it the guest is uploaded to each pod, which takes longer and needs sh, head, chmod and uname in the sandbox's image"`
	SeccompProfile string            `doc:"the path of a Localhost profile (default the runtime's own)"`
	CPURequest     float64           `doc:"the CPUs that the scheduler sets aside (default a tenth of cpus)"`
	MemoryRequest  int64             `doc:"the memory that the scheduler sets aside (default all of memory)"`
	StartTimeout   time.Duration     `doc:"how long scheduling, pulling and starting may take (default 3m)"`
}

// Toleration lets pods run on nodes that have a taint.
type Toleration struct {
	Key, Operator, Value, Effect string
	Seconds                      *int64
}

func (t *Template) readCluster(n node) error {
	o := &t.Cluster
	return mapping(map[string]reader{
		"kubeconfig":      parsed(&o.Kubeconfig, t.hostPath),
		"context":         text(&o.Context),
		"namespace":       text(&o.Namespace),
		"pull_secrets":    texts(&o.PullSecrets, nil),
		"guest_image":     text(&o.GuestImage),
		"seccomp_profile": text(&o.SeccompProfile),
		"cpu_request":     parsed(&o.CPURequest, quantity.Number),
		"memory_request":  parsed(&o.MemoryRequest, quantity.Size),
		"start_timeout":   parsed(&o.StartTimeout, quantity.Time),
		"node_selector":   pairs(&o.NodeSelector, "label", "LABEL"),
		"tolerations": func(n node) error {
			return n.items("[{key: a, operator: Exists}]", func(item node) error {
				o.Tolerations = append(o.Tolerations, Toleration{})
				return readToleration(&o.Tolerations[len(o.Tolerations)-1])(item)
			})
		},
	})(n)
}

// readToleration keeps Kubernetes's spelling, so that one can be pasted from a manifest.
func readToleration(t *Toleration) reader {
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
