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
	table := "| | `" + strings.Join(backendNames, "` | `") + "` |\n|---|" + strings.Repeat("---|", len(backendNames)) + "\n"
	for field := range reflect.TypeFor[wall.Capabilities]().Fields() {
		if field.Type.Kind() != reflect.Bool {
			continue
		}
		table += fmt.Sprintf("| `%s` |", field.Name)
		for _, name := range backendNames {
			flags := backendFlags{name: name}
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
