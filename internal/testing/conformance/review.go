//go:build unix

package conformance

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/workspace/policy"
)

// contents describes all that a host folder holds, a line for each entry.
func (c *check) contents(dir string) string {
	c.Helper()
	var lines []string
	c.must(filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || file == dir {
			return err
		}
		info, err := entry.Info()
		c.must(err)
		content, _ := os.Readlink(file)
		if entry.Type().IsRegular() {
			content = c.hostFile(file)
		}
		c.equal("the owner of "+file, c.owner(file), c.owner(dir))
		lines = append(lines, strings.TrimSpace(info.Mode().String()+" "+file[len(dir)+1:]+" "+content))
		return nil
	}))
	return strings.Join(lines, "\n")
}

func unrecorded(*review.Report) error { return nil }

var reviewCases = group{
	"a_move_to_a_hidden_name_loses_neither_file": func(c *check) {
		dir := c.folder(map[string]string{"env.new": "precious", ".env": "secret"})
		time.Sleep(policy.LongestSettling)
		b := c.open(sable.Spec{Workspace: dir})
		b.bash("mv -f env.new .env; cat .env").prints("precious")
		c.must(b.Close())
		set, err := review.Open(b.ID())
		c.must(err)
		var patch strings.Builder
		_, err = set.Diff(&patch, []string{".env"}, func(*review.Change, error) {})
		set.Close()
		c.must(err)
		c.contains("the patch", patch.String(), "+precious")
		c.equal("whether the patch has the secret", strings.Contains(patch.String(), "secret"), false)
		_, err = review.Apply(c.Context(), b.ID(), []string{".env"}, unrecorded)
		c.must(err)
		c.equal("the host's file", c.hostFile(dir, ".env"), "secret")
		c.must(review.Discard(b.ID(), unrecorded))
	},
	"folder_is_untouched_until_apply": func(c *check) {
		dir := c.folder(map[string]string{"edit": "old", "gone/deep/f": "x", "src/code": "code", ".env": "secret", ".git/config": "trusted"})
		if os.Geteuid() == 0 {
			c.must(filepath.WalkDir(dir, func(file string, _ fs.DirEntry, _ error) error { return os.Chown(file, 4321, 4322) }))
		}
		before := c.contents(dir)
		time.Sleep(policy.LongestSettling)
		sandbox, err := sable.Open(c.Context(), c.target.Backend, c.spec(sable.Spec{Workspace: dir, Review: true}))
		c.must(err)
		defer sandbox.Close()
		b := &testSandbox{sandbox, c}
		b.bash(`cat .env .git/config edit 2>/dev/null; cp -r src ~/src; rm -rf ./*; (echo x > .git/config; echo own > .env) 2>/dev/null; ls`).prints("trustedold")
		c.equal("the folder after rm -rf", c.contents(dir), before)
		b.bash(`cp -r ~/src lib; printf new > edit; chmod 755 edit lib; chmod 644 lib/code; chmod u+s edit 2>/dev/null; ln -s /etc out; mkdir lib/.git`).ok()
		c.must(b.Close())
		c.equal("the folder after Close", c.contents(dir), before)

		report, err := review.Apply(c.Context(), b.ID(), nil, unrecorded)
		c.must(err)
		var flagged []string
		for _, change := range report.Changes {
			if change.Flag != "" {
				flagged = append(flagged, string(change.Path)+" "+change.Flag)
			}
		}
		c.equal("flagged", flagged, []string{".env held", "lib/.git git", "out outward_link"})
		kept, _, _ := strings.Cut(before, "trusted")
		c.equal("the folder after apply", c.contents(dir), kept+"trusted\n-rwxr-xr-x edit new\ndrwxr-xr-x lib\n-rw-r--r-- lib/code code\nLrwxrwxrwx out /etc")
		c.must(review.Discard(b.ID(), unrecorded))
		c.nothingLeft(b.ID())
	},
}
