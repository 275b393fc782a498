package main

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/sable/sable/internal/wall"
)

func TestTheManualShowsTheDeclaredCapabilities(t *testing.T) {
	columns := map[string]backendFlags{"docker --runtime runsc": {name: "docker", runtime: "runsc"}}
	for _, name := range backendNames {
		columns[name] = backendFlags{name: name}
	}
	titles := append(append([]string{}, backendNames...), "docker --runtime runsc")
	table := "| | `" + strings.Join(titles, "` | `") + "` |\n|---|" + strings.Repeat("---|", len(titles)) + "\n"
	for field := range reflect.TypeFor[wall.Capabilities]().Fields() {
		if field.Type.Kind() != reflect.Bool {
			continue
		}
		table += fmt.Sprintf("| `%s` |", field.Name)
		for _, title := range titles {
			flags := columns[title]
			backend, err := flags.resolve()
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
