package config

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "write the Python SDK's keywords, instead of checking them")

// pythonKeywords is the part of _options.py that follows from the table of options.
func pythonKeywords(t *testing.T) string {
	types := map[Kind]string{
		KindBool: "bool", KindText: "str", KindPath: "HostPath", KindProgram: "HostPath",
		KindSize: "Size", KindTime: "Time", KindCount: "int", KindNumber: "float | str", KindUlimit: "str",
	}
	listTypes := map[Kind]string{KindText: "Many", KindMount: "Many", KindPath: "HostPath | Sequence[HostPath]"}
	var limits, operators, paths strings.Builder
	for _, option := range new(Options).Table() {
		class, annotation := &operators, types[option.kind]
		if option.body != nil {
			class = &limits
		} else if option.Request != "" {
			continue // it has a field of its own in a request
		}
		if option.list {
			annotation = listTypes[option.kind]
		}
		if annotation == "" {
			t.Fatalf("%s is of a kind that has no Python type; add it here", option.Name)
		}
		for keyword := range strings.FieldsSeq(option.Keyword() + " " + option.Plural) {
			fmt.Fprintf(class, "    %s: %s | None\n", keyword, annotation)
			if option.kind == KindPath || option.kind == KindProgram || option.kind == KindMount {
				fmt.Fprintf(&paths, "    %q: %q,\n", keyword, option.kind)
			}
		}
	}
	return fmt.Sprintf("class _Limits(TypedDict, total=False):\n%s\n\nclass _OperatorOptions(TypedDict, total=False):\n%s\n\n_HOST_PATHS = {\n%s}\n", &limits, &operators, &paths)
}

func TestPythonKeywords(t *testing.T) {
	const file = "../../sdk/python/src/sable/_options.py"
	const begin, end = "# Generated from Options.Table by `go generate ./internal/config`. Do not edit.\n", "# End of the generated part.\n"
	source, err := os.ReadFile(file)
	before, rest, _ := strings.Cut(string(source), begin)
	got, after, found := strings.Cut(rest, end)
	if err != nil || !found {
		t.Fatalf("%s has no generated part: %v", file, err)
	}
	switch want := pythonKeywords(t); {
	case *update:
		if err := os.WriteFile(file, []byte(before+begin+want+end+after), 0o644); err != nil {
			t.Fatal(err)
		}
	case got != want:
		t.Errorf("%s does not match the table of options; run `go generate ./internal/config`", file)
	}
}
