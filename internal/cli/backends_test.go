package cli

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/kubernetes"
)

func TestTheManualShowsTheDeclaredCapabilities(t *testing.T) {
	unlinked := newKubernetes
	defer func() { newKubernetes = unlinked }()
	newKubernetes = func(*config.Options) sable.Backend { return kubernetes.New(kubernetes.Options{}) }
	table := "| | `" + strings.Join(backendNames(""), "` | `") + "` |\n|---|" + strings.Repeat("---|", len(backendNames(""))) + "\n"
	for field := range reflect.TypeFor[backend.Capabilities]().Fields() {
		if field.Type.Kind() != reflect.Bool {
			continue
		}
		table += fmt.Sprintf("| `%s` |", field.Name)
		for _, name := range backendNames("") {
			b, err := backendFor(&config.Options{Backend: name})
			if err != nil {
				t.Fatal(err)
			}
			backends, _ := backend.Candidates(b)
			table += map[bool]string{true: " yes |", false: " no |"}[reflect.ValueOf(backends[0].Capabilities()).FieldByIndex(field.Index).Bool()]
		}
		table += "\n"
	}
	if manual, err := os.ReadFile("../../docs/reference/backends.md"); err != nil || !strings.Contains(string(manual), "\n"+table+"\n") {
		t.Errorf("docs/reference/backends.md should have this table (%v):\n%s", err, table)
	}
}

func TestFlagsAreLaidOverATemplatesBackend(t *testing.T) {
	cluster := config.Cluster{Namespace: "jobs"}
	container := config.Options{Runtime: "runsc"}
	pod := config.Options{Backend: "kubernetes", Runtime: "kata", Cluster: cluster}
	vm := config.Options{Backend: "qemu", Kernel: "vmlinux", UnsafeEmulation: true}
	choice := func(o *config.Options) []any {
		return []any{o.Backend, o.Runtime, o.Kernel, o.UnsafeEmulation, o.Cluster}
	}
	for _, c := range []struct {
		template config.Options
		line     string
		want     config.Options
	}{
		{container, "", container},
		{container, "--backend docker", config.Options{Backend: "docker", Runtime: "runsc"}},
		{container, "--backend native", config.Options{Backend: "native"}},
		{container, "--backend kubernetes", config.Options{Backend: "kubernetes"}},
		{pod, "", pod},
		{pod, "--backend kubernetes", pod},
		{pod, "--runtime gvisor", config.Options{Backend: "kubernetes", Runtime: "gvisor", Cluster: cluster}},
		{pod, "--backend docker", config.Options{Backend: "docker", Cluster: cluster}},
		{vm, "", vm},
		{vm, "--backend qemu", vm},
		{vm, "--kernel other --unsafe-emulation=false", config.Options{Backend: "qemu", Kernel: "other"}},
		{vm, "--backend firecracker", config.Options{Backend: "firecracker", Kernel: "vmlinux"}},
		{vm, "--backend auto", config.Options{Backend: "auto", Kernel: "vmlinux"}},
		{vm, "--backend native", config.Options{Backend: "native"}},
		{vm, "--runtime runsc", container},
	} {
		var given config.Options
		cmd := &cobra.Command{}
		addFlags(cmd, &given, choosesBackend)
		if err := cmd.ParseFlags(strings.Fields(c.line)); err != nil {
			t.Fatal(err)
		}
		if got := overTemplate(&given, &config.Template{Options: c.template}); !reflect.DeepEqual(choice(got), choice(&c.want)) {
			t.Errorf("%q over %+v: got %+v, want %+v", c.line, c.template, got, c.want)
		}
	}
}
