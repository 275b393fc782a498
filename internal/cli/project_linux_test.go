package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
)

// withVenv returns a home folder with a pyenv of one real Python, and its project app. That is named through
// the link here, and has a venv in which it is installed editable.
func withVenv(t *testing.T) (home string, host func(string) string) {
	_, err := os.Stat("/usr/bin/python3")
	testenv.That(t, err == nil, "the system's Python")
	home, host = reviewing(t, `
		base=.pyenv/versions/3.99.0 library=$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')
		mkdir -p $base/bin $base/lib app/src .ssh; cp -L /usr/bin/python3 $base/bin; cp -rs $library $base/lib; echo canary | tee .ssh/key > $base/pip.conf
		ln -s app here; $base/bin/python3 -m venv --without-pip $PWD/here/.venv
		echo $PWD/here/src > $(echo app/.venv/lib/*/site-packages)/app.pth; echo 'name = "editable"' > app/src/app.py`)
	if home, err = filepath.EvalSymlinks(home); err != nil {
		t.Fatal(err)
	}
	t.Setenv("HOME", home)
	t.Setenv("PYENV_ROOT", "")
	return home, host
}

func TestAWorkspacesVenvWorksAsOnTheHost(t *testing.T) {
	home, host := withVenv(t)
	const probe = `source .venv/bin/activate; python -B -c 'import app, sys; print(app.name, sys.prefix, sys.base_prefix)'`
	want := host("cd here; " + probe)
	inside := func(line string, flags ...string) ran {
		return runCLI("", append(append([]string{"exec", "--workspace", home + "/here"}, flags...), "--", "bash", "-c", line)...)
	}
	if got := inside(probe); got.stdout != want || !strings.Contains(want, "3.99.0") {
		t.Errorf("got %+v, want %s", got, want)
	}
	if got := inside("cd " + home + "; ls .pyenv/versions/*; touch .pyenv/versions/3.99.0/bin/x"); got.stdout != "bin\nlib\n" || !strings.Contains(got.stderr, "Read-only") {
		t.Errorf("got %+v", got)
	}
	if got := inside("ls "+home+"/.pyenv", "--no-toolchains"); got.status == 0 {
		t.Errorf("got %+v", got)
	}
	inside("echo home = " + home + "/.ssh > .venv/pyvenv.cfg; ln -sf " + home + "/.ssh/key .venv/bin/python3")
	if got := inside("cat .venv/bin/python3 " + home + "/.ssh/key; cat .venv/pyvenv.cfg"); got.stdout != "home = "+home+"/.ssh\n" {
		t.Errorf("after the code's planting, got %+v", got)
	}
}

func TestProject(t *testing.T) {
	home, host := withVenv(t)
	app := home + "/app"
	inside := func(dir, line string, flags ...string) string {
		t.Helper()
		got := runCLI("", append(append([]string{"exec", "--project", dir}, flags...), "--", "bash", "-ec", line)...)
		if got.status != 0 {
			t.Fatalf("%s: %+v", line, got)
		}
		return got.stdout
	}
	got := inside(home+"/here", `pwd; echo $VIRTUAL_ENV; python -c 'import app; print(app.name)'; ulimit -n; echo kept > ~/.cache/mark`, "--ulimit", "nofile=99")
	if want := app + "\n" + app + "/.venv\neditable\n99\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	host("mkdir other")
	const mark = "cat ~/.cache/mark 2>/dev/null || echo none"
	if own, other := inside(app, mark), inside(home+"/other", mark); own != "kept\n" || other != "none\n" {
		t.Errorf("the caches have %q and %q", own, other)
	}
	if removed := runCLI("", "cache", "rm", app); removed.status != 0 || inside(app, mark) != "none\n" {
		t.Errorf("got %+v", removed)
	}

	var result sable.Result
	err := json.Unmarshal([]byte(inside(app, "pwd; touch new ~/.cache/new", "--json", "-w", "src")), &result)
	if err != nil || result.Stdout != app+"/src\n" || len(result.Files) != 1 || result.Files[0].Path != "/workspace/src/new" {
		t.Errorf("got %+v, %v", result, err)
	}
	hasAll(t, runCLI("", "tools", "--project", app, "--hide", "*.db").stdout,
		"working directory "+app, `\.venv is active`, `10m0s for each call`, `Hidden there: credential files .*\*\.db`, "Git works", "are held")
	if got := runCLI("", "exec", "--project", app, "--workspace", home+"/other", "true"); !strings.Contains(got.stderr, "--project and --workspace both") {
		t.Errorf("got %+v", got)
	}
}
