package config

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func TestCluster(t *testing.T) {
	c, err := load(t, `
templates:
  default:
    limits: {lifetime: 2h}
    kubernetes:
      kubeconfig: admin.conf
      namespace: sandboxes
      node_selector: {example.com/sandboxes: true}
      tolerations: [{key: a, operator: Exists, effect: "", tolerationSeconds: 0}]
      pull_secrets: [login]
      memory_request: 64m
`)
	if err != nil {
		t.Fatal(err)
	}
	want := Cluster{
		Kubeconfig: filepath.Join(filepath.Dir(c.Path), "admin.conf"), Namespace: "sandboxes", NodeSelector: map[string]string{"example.com/sandboxes": "true"},
		Tolerations: []Toleration{{Key: "a", Operator: "Exists", Seconds: new(int64)}}, PullSecrets: []string{"login"},
		MemoryRequest: 64 << 20,
	}
	if got := c.Templates[Default].Cluster; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for text, want := range map[string]string{
		"nodeSelector: {}": "node_selector", "node_selector: {a: [b]}": "one value", "tolerations: {key: a}": "a list",
		"tolerations: [{tolerationSeconds: soon}]": "whole number",
	} {
		if _, err := load(t, "templates:\n  a:\n    kubernetes:\n      "+text); err == nil || !strings.Contains(err.Error(), "line 4") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want line 4 and %q", text, err, want)
		}
	}
}
