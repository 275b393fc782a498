package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

// acceptedKeys returns the keys that Load takes at the %s of a config, which its error for any other key lists.
func acceptedKeys(t *testing.T, config string) []string {
	file := filepath.Join(t.TempDir(), "sable.yaml")
	if err := os.WriteFile(file, fmt.Appendf(nil, config, "{unknown: 1}"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Load(file)
	_, keys, found := strings.Cut(fmt.Sprint(err), "use one of ")
	if !found {
		t.Fatalf("%s: the error lists no keys: %v", config, err)
	}
	return strings.Split(keys, ", ")
}

// keyTable describes each key by the doc tag of the field of T that has its name, or for a switch its opposite's.
func keyTable[T any](t *testing.T, keys []string) string {
	table := testenv.Head("Key", "Effect")
	for _, key := range keys {
		name := strings.ReplaceAll(key, "_", "")
		field, _ := reflect.TypeFor[T]().FieldByNameFunc(func(field string) bool {
			return strings.EqualFold(field, name) || strings.EqualFold(field, "no"+name)
		})
		if field.Tag.Get("doc") == "" {
			t.Errorf("%s needs a field with a doc tag for the key %s", reflect.TypeFor[T](), key)
		}
		table += testenv.Row("`"+key+"`", field.Tag.Get("doc"))
	}
	return table
}

func TestTheManualShowsEveryKey(t *testing.T) {
	code := func(names ...string) string {
		if names = slices.DeleteFunc(names, func(name string) bool { return name == "" }); len(names) == 0 {
			return ""
		}
		return "`" + strings.Join(names, "`, `") + "`"
	}
	page := "# Config\n\nA config file is YAML, with the keys " + code(acceptedKeys(t, "%s")...) + ". [The server's page](server.md#config) has an example.\n\n" +
		"## Templates\n\nEach option of a sandbox has up to four names. One with no request field can be set only by the operator: in Python, only\n" +
		"without `SABLE_URL`. A dot in a key stands for a nested mapping.\n" +
		testenv.Head("Key", "Flag", "Python keyword", "Request field", "Value", "Effect")
	others := acceptedKeys(t, "templates: {a: %s}")
	for _, option := range new(Options).Table() {
		flag, value := "--"+option.Name, string(option.kind)
		if option.Help == "" {
			flag = ""
		}
		if option.list {
			value = "list of " + value
		}
		help := strings.ReplaceAll(option.Help, "`", "") + option.LocalHelp + option.ServerHelp
		if option.Adds {
			help += "; a flag adds to the template's"
		}
		page += testenv.Row(code(option.Key), code(flag), code(option.Keyword(), option.Plural), code(option.Request), value, strings.TrimSpace(help))
		first, _, _ := strings.Cut(option.Key, ".")
		others = slices.DeleteFunc(others, func(key string) bool { return key == first || key == "kubernetes" })
	}
	page += "\n### Pools\n\nThese keys of a template set up its [pool](pools.md), which `run`, `exec` and `mcp` ignore.\n" + keyTable[Template](t, others) +
		"\n### Kubernetes\n\nThese keys go under a template's `kubernetes`. In Go they are the fields of `kubernetes.Options`.\n" +
		keyTable[Cluster](t, acceptedKeys(t, "templates: {a: {kubernetes: %s}}")) +
		"\n## Tenants\n\nA tenant that has a key and no entry gets the defaults.\n" + keyTable[Tenant](t, acceptedKeys(t, "tenants: {a: %s}")) +
		"\n## Server\n" + keyTable[Server](t, acceptedKeys(t, "server: %s"))
	testenv.Generated(t, "../../docs/reference/config.md", page)
}
