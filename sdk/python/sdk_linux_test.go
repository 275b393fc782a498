// Package python_test runs the Python SDK's tests, and the other checks that need Python's tools.
package python_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// tools returns the Python that has pytest, build and Schemathesis.
func tools(t *testing.T) string {
	t.Helper()
	dir := os.Getenv("SABLE_PYTHON_TOOLS")
	testenv.That(t, dir != "", "Python's test tools: export SABLE_PYTHON_TOOLS=$(rigs/python-tools)")
	return filepath.Join(dir, "bin", "python")
}

func run(t *testing.T, dir string, env []string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "SABLE_GUEST=", "SABLE_URL=", "PYTHONDONTWRITEBYTECODE=1")
	cmd.Env = append(cmd.Env, env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", argv, err, out)
	}
	return string(out)
}

// install puts a package in a new virtual environment, and returns its Python and the variables that
// activate it. The dependencies and the build's come from the tools, so that no index is needed.
func install(t *testing.T, requirement string) (python string, env []string) {
	t.Helper()
	venv := t.TempDir()
	python = filepath.Join(venv, "bin", "python")
	const site = "import sysconfig; print(sysconfig.get_path('purelib'), end='')"
	run(t, venv, nil, tools(t), "-m", "venv", "--without-pip", venv)
	borrowed := run(t, venv, nil, tools(t), "-c", site)
	if err := os.WriteFile(filepath.Join(run(t, venv, nil, python, "-c", site), "tools.pth"), []byte(borrowed), 0o644); err != nil {
		t.Fatal(err)
	}
	run(t, venv, nil, python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-cache-dir", requirement)
	return python, []string{"PATH=" + filepath.Dir(python) + ":" + os.Getenv("PATH")}
}

const example = `from sable import Sandbox
with Sandbox(memory="256m") as box:
    box.files.write("data.txt", "hello")
    print(box.run_code("print(open('data.txt').read())").stdout)`

// This needs no build, and none of the tools if python3 has the SDK's dependencies.
func TestTheSDKFromItsSource(t *testing.T) {
	python := "python3"
	if os.Getenv("SABLE_PYTHON_TOOLS") != "" {
		python = tools(t)
	}
	testenv.That(t, exec.Command(python, "-c", "import anyio, httpx").Run() == nil, "a python3 with httpx, or SABLE_PYTHON_TOOLS=$(rigs/python-tools)")
	source, _ := filepath.Abs("src")
	env := []string{"PYTHONPATH=" + source, "PATH=" + filepath.Dir(testenv.CLI()) + ":" + os.Getenv("PATH")}
	if out := run(t, t.TempDir(), env, python, "-c", example); out != "hello\n\n" {
		t.Errorf("the example printed %q", out)
	}
}

// The wheel is built from the sdist, which so proves to be whole.
func TestTheSDKFromItsWheel(t *testing.T) {
	testenv.Slow(t)
	here, _ := os.Getwd()
	dist := t.TempDir()
	run(t, here, nil, tools(t), "-m", "build", "--no-isolation", "--outdir", dist)
	wheels, _ := filepath.Glob(filepath.Join(dist, "sable_sandbox-*-py3-none-manylinux*.whl"))
	if len(wheels) != 1 {
		t.Fatalf("the platform wheels are %q", wheels)
	}
	python, env := install(t, wheels[0])
	out := run(t, dist, env, python, "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", "--disable-plugin-autoload", here)
	t.Log(out)
}

func TestInstallFromGit(t *testing.T) {
	testenv.Slow(t)
	tools(t)
	git, repository := testenv.Program(t, "git"), t.TempDir()
	// The working tree is what is tested, so it is committed to a repository of the test's own.
	root, _ := filepath.Abs("../..")
	env := []string{"GIT_DIR=" + repository, "GIT_CONFIG_GLOBAL=/dev/null"}
	run(t, root, env, git, "init", "--bare")
	env = append(env, "GIT_WORK_TREE="+root)
	run(t, root, env, git, "add", "--all")
	run(t, root, env, git, "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "test")

	for _, part := range []string{"", "#subdirectory=sdk/python"} {
		python, _ := install(t, "git+file://"+repository+part)
		if out := run(t, t.TempDir(), nil, python, "-c", example); out != "hello\n\n" {
			t.Errorf("from %q the example printed %q", part, out)
		}
		if out := run(t, t.TempDir(), nil, filepath.Join(filepath.Dir(python), "sable"), "run", "-c", "print(2 + 2)"); out != "4\n" {
			t.Errorf("from %q sable printed %q", part, out)
		}
	}
}
