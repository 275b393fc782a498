package main

import (
	"reflect"
	"testing"
	"time"

	"github.com/sable/sable/internal/config"
)

func TestEveryClusterSettingReachesTheBackEnd(t *testing.T) {
	template := &config.Options{Runtime: "kata", Cluster: config.Cluster{
		Kubeconfig: "admin.conf", Context: "c", Namespace: "n", NodeSelector: map[string]string{"a": "b"},
		Tolerations: []config.Toleration{{Key: "a"}}, PullSecrets: []string{"login"}, GuestImage: "guest", SeccompProfile: "p",
		CPURequest: 1, MemoryRequest: 1, StartTimeout: time.Second,
	}}
	template.Limits.MaxLifetime = 2 * time.Hour
	options := clusterOptions(template)
	for field, value := range reflect.ValueOf(options).Fields() {
		if value.IsZero() {
			t.Errorf("%s is not set", field.Name)
		}
	}
	if options.Lifetime != 2*time.Hour {
		t.Errorf("the lifetime is %s", options.Lifetime)
	}
}
