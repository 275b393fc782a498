package testenv

import (
	"os/exec"
	"strings"
	"testing"
)

// PythonModules states the modules that a test imports in a sandbox with the host image.
func PythonModules(t testing.TB, names ...string) {
	t.Helper()
	const find = "import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"
	err := exec.Command("/usr/bin/python3", append([]string{"-I", "-c", find}, names...)...).Run()
	That(t, err == nil, "/usr/bin/python3 with "+strings.Join(names, ", "))
}
