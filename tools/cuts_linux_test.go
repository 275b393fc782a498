package tools_test

import (
	"testing"

	"github.com/sable/sable"
)

func TestBulkHidesNothing(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	a.shell("mkdir src; touch src/cli.py")
	is(t, a.shell("mkdir -p .venv/lib; (cd .venv/lib; touch $(seq 1475)); rm src/cli.py"),
		"(no output)\n[files]\nin all: 1 deleted, 0 modified, 1475 created\ndeleted /workspace/src/cli.py\ncreated 1475 files in /workspace/.venv/")
	a.shell("mkdir -p /tmp/d/zfolder; cd /tmp/d; touch $(seq -f %g.png 500) readme.md")
	says(t, a.call("list_files", "path", "/tmp/d"), false, "zfolder/", "readme.md", "302 more entries are cut, among them 302 *.png")
}

func TestEachCutIsNamed(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	says(t, a.python("raise Exception('x' * 12 * 2**20)"), true, "[cut] The error was too large")
	says(t, a.shell(`printf 'a\rb\n'`), false, "b\n[cut] Of a line with a carriage return")
	says(t, a.shell("mkdir -p $(printf 'd/%.0s' $(seq 140))"), false, "[files]\n(there may be more")
}
