// Command sable-full is sable with the Kubernetes back end linked in. sable runs it in its own
// place when a command needs that, so that other commands do not pay for client-go's start-up.
//
// The Kubernetes client would add 2 ms to every start of sable. So sable runs this program in its own place when a flag
// or a template names kubernetes, for the Python SDK, for image refresh, and for a config that comes through a pipe.
package main

import (
	"os"

	"k8s.io/klog/v2"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/cli"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/kubernetes"
)

func main() {
	klog.SetLogger(klog.Logger{}) // it discards; standard error belongs to Sable and the code
	os.Exit(cli.MainFull(func(o *config.Options) sable.Backend { return kubernetes.New(clusterOptions(o)) }))
}

// clusterOptions returns the kubernetes back end's options, with a deadline for pods that follows the limits.
func clusterOptions(o *config.Options) kubernetes.Options {
	c := o.Cluster
	options := kubernetes.Options{
		RuntimeClass: o.Runtime, Kubeconfig: c.Kubeconfig, Context: c.Context, Namespace: c.Namespace, NodeSelector: c.NodeSelector,
		PullSecrets: c.PullSecrets, GuestImage: c.GuestImage, SeccompProfile: c.SeccompProfile,
		CPURequest: c.CPURequest, MemoryRequest: c.MemoryRequest, StartTimeout: c.StartTimeout,
	}
	for _, toleration := range c.Tolerations {
		options.Tolerations = append(options.Tolerations, kubernetes.Toleration(toleration))
	}
	if served, err := o.Limits.Served(); err == nil { // Load has refused any other
		options.Lifetime = max(served.MaxLifetime, served.MaxTimeout)
	}
	return options
}
