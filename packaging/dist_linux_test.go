// Package packaging_test installs Sable in each way that users do, and runs code with it.
package packaging_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// shell runs a line in dir, with no guest named, and returns all that it printed.
func shell(dir, line string, args ...string) (string, error) {
	cmd := exec.Command("bash", append([]string{"-ec", line, "bash"}, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "SABLE_GUEST=")
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func prints(t *testing.T, want, dir, line string, args ...string) {
	t.Helper()
	if out, err := shell(dir, line, args...); err != nil || !strings.Contains(out, want) {
		t.Fatalf("%s: want %q, got %v and:\n%s", line, want, err, out)
	}
}

func TestAnArchive(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	tools, dist := os.Getenv("SABLE_PYTHON_TOOLS"), t.TempDir()
	testenv.That(t, tools != "", "Python's test tools: export SABLE_PYTHON_TOOLS=$(rigs/python-tools)")
	prints(t, "", ".", `PYTHON=$1/bin/python ./dist "$2" "linux/$3"`, tools, dist, runtime.GOARCH)

	name := "sable-" + version.Release + "-linux-" + runtime.GOARCH
	prints(t, name+".tar.gz: OK\nsable_sandbox-"+version.Release+"-py3-none-manylinux", dist, "sha256sum -c SHA256SUMS | LC_ALL=C sort")
	prints(t, "", dist, `tar -xf "$1.tar.gz" && mkdir bin && ln -s "../$1/sable" bin/`, name)
	prints(t, "42\n", dist, "bin/sable run -c 'print(6 * 7)'")
	prints(t, "the kubeconfig none does not exist", dist, "KUBECONFIG=none bin/sable run --backend kubernetes -c 1 || true")
	prints(t, "sable "+version.Release+" (", dist, "bin/sable version")
	prints(t, "", filepath.Join(dist, name), "ls sable-guest-a??64 docs/reference/install.md packaging/systemd/sable.service completions/{_sable,sable.fish,sable.ps1}")

	// These two stand in for the bash-completion package.
	const complete = `_get_comp_words_by_ref() { words=("${COMP_WORDS[@]}") cword=$COMP_CWORD cur=${COMP_WORDS[-1]}; }; compopt() { :; }
		PATH=$PWD:$PATH; . completions/sable.bash; COMP_WORDS=(sable "$@") COMP_CWORD=$#; set +e; __start_sable; echo "[${COMPREPLY[*]}]"`
	prints(t, "[doctor]", filepath.Join(dist, name), complete, "doc")
	prints(t, "[user-kernel]", filepath.Join(dist, name), complete, "run", "--isolation", "us")
}

func TestGoInstall(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	bin := t.TempDir()
	prints(t, "", "..", `GOBIN=$1 CGO_ENABLED=0 go install ./cmd/...`, bin)
	prints(t, "42\n", bin, "./sable run -c 'print(6 * 7)'")
	prints(t, "the kubeconfig none does not exist", bin, "KUBECONFIG=none ./sable run --backend kubernetes -c 1 || true")
}

func TestAWrongGuestIsRefused(t *testing.T) {
	t.Parallel()
	guest, err := os.ReadFile(os.Getenv("SABLE_GUEST"))
	if err != nil {
		t.Fatal(err)
	}
	dynamic, err := os.ReadFile(testenv.Program(t, "bash"))
	if err != nil {
		t.Fatal(err)
	}
	other := strings.TrimSuffix(version.Stamp, version.Release) + strings.Repeat("9", len(version.Release))
	for want, program := range map[string][]byte{
		"from another version of Sable; install all its programs from one build": bytes.ReplaceAll(guest, []byte(version.Stamp), []byte(other)),
		"linked dynamically, so it cannot run in every image; build it with":     dynamic,
		"not a 64-bit Linux program; build it with":                              []byte("#!/bin/sh\n"),
		"does not exist; correct or unset it":                                    nil,
	} {
		file := filepath.Join(t.TempDir(), "sable-guest")
		if err := os.WriteFile(file, program, 0o755); err != nil {
			t.Fatal(err)
		} else if program == nil {
			file += "-gone"
		}
		out, err := shell(".", `SABLE_GUEST=$2 "$1" run -c 'print(6 * 7)' || echo "status $?"`, testenv.CLI(), file)
		if err != nil || !strings.Contains(out, want) || !strings.HasSuffix(out, "status 125\n") {
			t.Errorf("want status 125 and %q, got %v and:\n%s", want, err, out)
		}
	}
}
