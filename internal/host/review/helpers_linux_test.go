package review_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line is parsed later, and wins.
	_ = flag.Set("rapid.checks", "30")
	_ = flag.Set("rapid.nofailfile", "true")
	syscall.Umask(0o022)
	testenv.Main(m)
}

type failer interface {
	Helper()
	Fatal(...any)
	Fatalf(string, ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t failer, what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func nativeBackend() backend.Backend {
	backends, _ := backend.Candidates(native.New())
	return backends[0]
}

// copying is native without its gate.
func copying() sable.Backend { return backend.Only(copier{nativeBackend()}) }

type copier struct{ backend.Backend }

func (b copier) Capabilities() backend.Capabilities {
	can := b.Backend.Capabilities()
	can.Gate = false
	return can
}

// eachView runs a test on a copy, and on the gate.
func eachView(t *testing.T, test func(t *testing.T, backend sable.Backend)) {
	t.Run("copy", func(t *testing.T) { test(t, copying()) })
	t.Run("gate", func(t *testing.T) { test(t, native.New()) })
}

// folder makes a host folder with a shell line.
func folder(t *testing.T, line string) string {
	t.Helper()
	dir := t.TempDir()
	t.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+rwX", dir).Run() })
	onHost(t, dir, line)
	return dir
}

func onHost(t failer, dir, line string) {
	t.Helper()
	cmd := exec.Command("bash", "-ec", line)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", line, err, out)
	}
}

func open(t failer, backend sable.Backend, spec sable.Spec) *sable.Sandbox {
	t.Helper()
	spec.Limits.Timeout = 4 * time.Minute
	sandbox, err := sable.Open(context.Background(), backend, spec)
	must(t, err)
	return sandbox
}

func inside(t failer, sandbox *sable.Sandbox, argv ...string) {
	t.Helper()
	result, err := sandbox.Exec(context.Background(), sable.Command{Argv: argv})
	must(t, err)
	if result.ExitCode != 0 {
		t.Fatalf("%.200q: exit %d: %s", argv, result.ExitCode, result.Stderr)
	}
}

// edit runs a shell line under review, and returns the id of its changes.
func edit(t *testing.T, backend sable.Backend, spec sable.Spec, line string) string {
	t.Helper()
	spec.Review = true
	sandbox := open(t, backend, spec)
	defer sandbox.Close()
	inside(t, sandbox, "bash", "-ec", line)
	must(t, sandbox.Close())
	return sandbox.ID()
}

func unrecorded(*review.Report) error { return nil }

// apply returns the reasons for what was refused, by path.
func apply(t failer, id string, paths ...string) map[string]string {
	t.Helper()
	report, err := review.Apply(context.Background(), id, paths, unrecorded)
	must(t, err)
	refused := map[string]string{}
	for c, why := range report.Refused {
		refused[string(c.Path)] = why.Error()
	}
	return refused
}

var nothing = map[string]string{}

func pending(t failer, id string) (lines []string) {
	t.Helper()
	set, err := review.Open(id)
	must(t, err)
	defer set.Close()
	for _, c := range set.Changes {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s", c.Kind(), c.Path, c.Flag)))
	}
	return lines
}

// diff also checks that nothing in the patch can act on a terminal.
func diff(t failer, id string, paths ...string) (patch string, omitted []string) {
	t.Helper()
	set, err := review.Open(id)
	must(t, err)
	defer set.Close()
	var out bytes.Buffer
	_, err = set.Diff(&out, paths, func(c *review.Change, _ error) { omitted = append(omitted, string(c.Path)) })
	must(t, err)
	plain := strings.ReplaceAll(out.String(), "\r\n", "\n")
	same(t, "the patch, escaped", termsafe.Text(plain), plain)
	return out.String(), omitted
}

func gitApply(t failer, dir, patch string) {
	t.Helper()
	cmd := exec.Command("git", "apply", "--whitespace=nowarn")
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(patch)
	cmd.Env = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("git apply: %v: %s\n%.5000s", err, out, patch)
	}
}

type entry struct {
	Mode    fs.FileMode
	Content string
}

// tree reads a whole folder, closed parts too, and leaves its modes as they were.
func tree(t failer, dir string) map[string]entry {
	t.Helper()
	all := map[string]entry{}
	var walk func(rel string)
	walk = func(rel string) {
		file := filepath.Join(dir, rel)
		info, err := os.Lstat(file)
		must(t, err)
		e := entry{Mode: info.Mode()}
		if e.Mode&0o500 != 0o500 && e.Mode.IsDir() || e.Mode&0o400 == 0 {
			must(t, os.Chmod(file, e.Mode|0o500))
			defer func() { must(t, os.Chmod(file, e.Mode)) }()
		}
		switch e.Mode.Type() {
		case fs.ModeDir:
			children, err := os.ReadDir(file)
			must(t, err)
			for _, child := range children {
				walk(filepath.Join(rel, child.Name()))
			}
		case fs.ModeSymlink:
			e.Content, err = os.Readlink(file)
		case 0:
			var data []byte
			data, err = os.ReadFile(file)
			e.Content = string(data)
		}
		must(t, err)
		if rel != "." {
			all[rel] = e
		}
	}
	walk(".")
	return all
}

// files is tree for a test that cares only for the contents of files and links.
func files(t failer, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	for rel, e := range tree(t, dir) {
		if !e.Mode.IsDir() {
			all[rel] = strings.TrimSuffix(e.Content, "\n")
		}
	}
	return all
}
