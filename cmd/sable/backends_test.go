package main

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/kubernetes"
)

func TestTheManualShowsTheDeclaredCapabilities(t *testing.T) {
	table := "| | `" + strings.Join(backendNames, "` | `") + "` |\n|---|" + strings.Repeat("---|", len(backendNames)) + "\n"
	for field := range reflect.TypeFor[wall.Capabilities]().Fields() {
		if field.Type.Kind() != reflect.Bool {
			continue
		}
		table += fmt.Sprintf("| `%s` |", field.Name)
		for _, name := range backendNames {
			backend, err := backendChoice{name: name}.resolve()
			if err != nil {
				t.Fatal(err)
			}
			backends, _ := wall.Candidates(backend)
			table += map[bool]string{true: " yes |", false: " no |"}[reflect.ValueOf(backends[0].Capabilities()).FieldByIndex(field.Index).Bool()]
		}
		table += "\n"
	}
	if manual, err := os.ReadFile("../../docs/backends.md"); err != nil || !strings.Contains(string(manual), "\n"+table+"\n") {
		t.Errorf("docs/backends.md should have this table (%v):\n%s", err, table)
	}
}

func TestFlagsAreLaidOverATemplatesBackend(t *testing.T) {
	cluster := kubernetes.Options{Namespace: "jobs"}
	container := backendChoice{name: "auto", runtime: "runsc"}
	pod := backendChoice{name: "kubernetes", runtime: "kata", cluster: cluster}
	vm := backendChoice{name: "qemu", kernel: "vmlinux", emulation: true}
	for _, c := range []struct {
		template backendChoice
		line     string
		want     backendChoice
	}{
		{container, "", container},
		{container, "--backend docker", backendChoice{name: "docker", runtime: "runsc"}},
		{container, "--backend native", backendChoice{name: "native"}},
		{container, "--backend kubernetes", backendChoice{name: "kubernetes"}},
		{pod, "", pod},
		{pod, "--backend kubernetes", pod},
		{pod, "--runtime gvisor", backendChoice{name: "kubernetes", runtime: "gvisor", cluster: cluster}},
		{pod, "--backend docker", backendChoice{name: "docker", cluster: cluster}},
		{vm, "", vm},
		{vm, "--backend qemu", vm},
		{vm, "--kernel other --unsafe-emulation=false", backendChoice{name: "qemu", kernel: "other"}},
		{vm, "--backend firecracker", backendChoice{name: "firecracker", kernel: "vmlinux"}},
		{vm, "--backend auto", backendChoice{name: "auto", kernel: "vmlinux"}},
		{vm, "--backend native", backendChoice{name: "native"}},
		{vm, "--runtime runsc", container},
	} {
		var given backendChoice
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		given.register(flags)
		if err := flags.Parse(strings.Fields(c.line)); err != nil {
			t.Fatal(err)
		}
		if got := given.over(c.template, flags); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%q over %+v: got %+v, want %+v", c.line, c.template, got, c.want)
		}
	}
}
