//go:build unix

package conformance

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/testing/testenv"
)

// This file plays the user, who works in a folder while a sandbox has it.

// unaudited stands for the audit log in `sable changes`.
func unaudited(*review.Report) error { return nil }

// hostShell runs a script that ends at its first failure. Its git has none of this machine's settings.
func (c *check) hostShell(dir, script string, args ...string) (string, error) {
	cmd := exec.CommandContext(c.Context(), "bash", append([]string{"-ec", script, "host"}, args...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_EDITOR=true",
		"GIT_AUTHOR_NAME=Host", "GIT_AUTHOR_EMAIL=host@localhost", "GIT_COMMITTER_NAME=Host", "GIT_COMMITTER_EMAIL=host@localhost",
	}
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("on the host, %s: %w\n%s%s", script, err, out, &stderr)
	}
	return string(out), err
}

func (c *check) onHost(dir, script string, args ...string) string {
	c.Helper()
	out, err := c.hostShell(dir, script, args...)
	c.must(err)
	return out
}

// meanwhile starts a script on the host. The channel gives its outcome.
func (c *check) meanwhile(dir, script string) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := c.hostShell(dir, script)
		done <- err
	}()
	return done
}

// repository is a folder whose files are in the commit "first", on the branch main.
func (c *check) repository(files map[string]string) string {
	c.Helper()
	testenv.Program(c, "git")
	dir := c.folder(files)
	c.onHost(dir, "git init -qb main --template=; git add -Af; git commit -qm first --allow-empty")
	return dir
}

// checkout is contents without the repository.
func (c *check) checkout(dir string) string {
	c.Helper()
	aside := c.folder(nil)
	c.onHost(dir, `tar -c --exclude=.git . | tar -xpC "$1"`, aside)
	return c.contents(aside)
}

func (c *check) absent(dir string, names ...string) {
	c.Helper()
	for _, name := range names {
		_, err := os.Lstat(filepath.Join(dir, name))
		c.fails("the host's "+name, err, fs.ErrNotExist)
	}
}

// refusedBy lists the paths that an apply or an undo has left.
func refusedBy(report *review.Report) (paths []string) {
	for change := range report.Refused {
		paths = append(paths, string(change.Path))
	}
	slices.Sort(paths)
	return paths
}

// apply brings all of a closed sandbox's pending changes to the host.
func (c *check) apply(id string) {
	c.Helper()
	report, err := review.Apply(c.Context(), id, nil, unaudited)
	c.must(err)
	c.equal("what the apply refused", refusedBy(report), []string(nil))
}
