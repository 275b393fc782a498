// Package gittest makes repositories with the git on PATH.
package gittest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/internal/workspace/policy"
)

// Folder returns a new folder, whose path holds no links, in which script has run.
func Folder(t testing.TB, script string) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	Run(t, dir, script)
	return dir
}

// ReftablePath returns a PATH whose git can make a repository in that format, such as that of rigs/installers, or skips the test.
func ReftablePath(t testing.TB) string {
	t.Helper()
	path := os.Getenv("PATH")
	if installers := os.Getenv("SABLE_TEST_INSTALLERS"); installers != "" {
		path = installers + "/git/bin:" + path
	}
	if Run(t, t.TempDir(), "PATH='"+path+"' git init -q --ref-format=reftable 2>/dev/null || echo old") != "" {
		t.Skip("needs git 2.45, for reftable")
	}
	return path
}

// NeedReftable sets PATH to ReftablePath.
func NeedReftable(t testing.TB) {
	t.Helper()
	t.Setenv("PATH", ReftablePath(t))
}

// Prelude defines `commit NAME`, which commits a file with that name and content.
const Prelude = `commit() { echo "$1" > "$1"; git add "$1"; git commit -qm "$1"; }
`

// Run runs a shell script that must succeed, with none of the user's settings, and returns its trimmed output.
func Run(t testing.TB, dir, script string) string {
	t.Helper()
	testenv.Program(t, "git")
	cmd := exec.Command(testenv.Program(t, "sh"), "-ec", Prelude+script)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_EDITOR=true",
		"GIT_CONFIG_PARAMETERS='user.name=Host' 'user.email=host@example.com' 'init.defaultBranch=main' 'protocol.file.allow=always' 'gc.auto=0' 'maintenance.auto=false'",
	}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// Open returns a folder with its default policy, to which hide adds.
func Open(t testing.TB, dir string, hide ...string) (*os.Root, *policy.Policy) {
	t.Helper()
	root, err := os.OpenRoot(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { root.Close() })
	config := policy.Config{Host: protocol.Text(dir), Guest: protocol.Workspace, Hide: protocol.Texts(append(policy.DefaultHide(), hide...)), Redact: true}
	return root, policy.New(config, policy.InRoot{Root: root})
}
