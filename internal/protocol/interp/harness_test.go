//go:build linux

package interp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable/internal/testing/testenv"
)

const patience = 2 * time.Minute

// program finds an interpreter. SABLE_TEST_PYTHON and SABLE_TEST_NODE name other versions to try.
func program(t *testing.T, language string) string {
	t.Helper()
	name := map[string]string{
		"python":     cmp.Or(os.Getenv("SABLE_TEST_PYTHON"), "/usr/bin/python3"),
		"javascript": cmp.Or(os.Getenv("SABLE_TEST_NODE"), "node"),
		"bash":       "bash",
	}[language]
	return testenv.Program(t, name)
}

func needModules(t *testing.T, names ...string) {
	t.Helper()
	probe := "import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"
	err := exec.Command(program(t, "python"), append([]string{"-s", "-c", probe}, names...)...).Run()
	testenv.That(t, err == nil, "the Python modules "+strings.Join(names, ", "))
}

// rig has the folders and the environment that a sandbox gives a driver.
type rig struct {
	*testing.T
	language, program, lib, work, home string
	env                                []string
}

func newRig(t *testing.T, language string) *rig {
	r := &rig{T: t, language: language, program: program(t, language), lib: t.TempDir(), work: t.TempDir(), home: t.TempDir()}
	r.env = []string{
		"PATH=/usr/bin:/bin", "LANG=C.UTF-8", "HOME=" + r.home, "PYTHONUNBUFFERED=1", "PYTHONDONTWRITEBYTECODE=1",
		"MPLBACKEND=Agg", "PIP_BREAK_SYSTEM_PACKAGES=1", "PIP_NO_INDEX=1", "PIP_USER=1", "OPENBLAS_NUM_THREADS=1",
	}
	for name, data := range Files(language) {
		r.write(r.lib, name, string(data))
	}
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) write(dir, name, content string) string {
	r.Helper()
	path := filepath.Join(dir, name)
	r.must(os.MkdirAll(filepath.Dir(path), 0o755))
	r.must(os.WriteFile(path, []byte(content), 0o644))
	return path
}

// command prepares the interpreter, and returns the guest's end of its socket.
func (r *rig) command(args []string) (*exec.Cmd, *os.File) {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	r.Cleanup(cancel)
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	r.must(err)
	ours, theirs := os.NewFile(uintptr(fds[0]), "guest"), os.NewFile(uintptr(fds[1]), "driver")
	r.Cleanup(func() { ours.Close(); theirs.Close() })
	cmd := exec.CommandContext(ctx, r.program, args...)
	cmd.Dir, cmd.Env, cmd.ExtraFiles = r.work, r.env, []*os.File{theirs}
	return cmd, ours
}

type outcome struct {
	Decoder
	status, stdout, stderr string
}

func (r *rig) run(args []string) *outcome {
	r.Helper()
	cmd, socket := r.command(args)
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("from stdin\n"), &stdout, &stderr
	r.must(cmd.Start())
	cmd.ExtraFiles[0].Close()
	o := &outcome{}
	_, err := socket.WriteTo(o)
	r.must(err)
	_ = cmd.Wait() // the status is in ProcessState
	o.status, o.stdout, o.stderr = cmd.ProcessState.String(), stdout.String(), stderr.String()
	return o
}

func (o *outcome) errorName() string {
	if o.Error == nil {
		return ""
	}
	return o.Error.Name
}

func text(result Result, mime string) string {
	var s string
	if json.Unmarshal(result.Data[mime], &s) != nil {
		return string(result.Data[mime])
	}
	return s
}

func (o *outcome) main() string {
	for _, result := range o.Results {
		if result.Main {
			return text(result, "text/plain")
		}
	}
	return ""
}
