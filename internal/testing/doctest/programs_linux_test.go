package doctest_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

func succeeds(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
}

func TestPythonExamples(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	tools := os.Getenv("SABLE_PYTHON_TOOLS")
	testenv.That(t, tools != "", "Python's test tools: export SABLE_PYTHON_TOOLS=$(rigs/python-tools)")
	seen := map[string]bool{}
	for name, page := range pages() {
		for _, source := range blocks(page, "python") {
			if excepted(source) || seen[source] {
				continue
			}
			seen[source] = true
			if !strings.Contains(source, "import ") {
				source = "import sable\nbox = sable.Sandbox()\n" + source
			}
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				cmd := exec.Command(filepath.Join(tools, "bin/python"), "-B", "-c", source)
				cmd.Dir, cmd.Env = t.TempDir(), []string{
					"PYTHONPATH=" + must(filepath.Abs(root+"/sdk/python/src")), "PATH=" + filepath.Dir(testenv.CLI()) + ":/usr/bin:/bin", "HOME=" + t.TempDir(),
				}
				succeeds(t, cmd)
			})
		}
	}
}

// goProgram gives the fragments the names that their pages take for granted.
const goProgram = `package main

import (
	"context"
	"log"

	"github.com/sable/sable"
	"github.com/sable/sable/audit"
	"github.com/sable/sable/native"
	"github.com/sable/sable/tools"
)

var (
	ctx, spec       = context.Background(), sable.Spec{}
	name, arguments = "execute_python", []byte("{\"code\": \"2 + 2\"}")
	box             *sable.Sandbox
)

func check(page string, err error) {
	if err != nil {
		log.Fatalf("%%s: %%v", page, err)
	}
}

func main() {
	var err error
	box, err = sable.Open(ctx, native.New(), spec)
	check("", err)
	defer box.Close()
%s}
`

func TestGoExamples(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	testenv.PythonModules(t, "pandas")
	imports, declared := regexp.MustCompile(`(?s)import \(.*?\)\n`), regexp.MustCompile(`(?m)^([\w, ]+) :=`)
	var calls strings.Builder
	for name, page := range pages() {
		for _, source := range blocks(page, "go") {
			if excepted(source) {
				continue
			}
			for _, names := range declared.FindAllStringSubmatch(source, -1) {
				source += "_ = []any{" + names[1] + "}\n"
			}
			fmt.Fprintf(&calls, "check(%q, func() (err error) {\n%sreturn err\n}())\n", name, imports.ReplaceAllString(source, ""))
		}
	}
	file := filepath.Join(t.TempDir(), "main.go")
	write(t, file, fmt.Sprintf(goProgram, &calls))
	succeeds(t, exec.Command(testenv.Program(t, "go"), "run", file))
}
