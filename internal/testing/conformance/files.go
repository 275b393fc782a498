//go:build unix

package conformance

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing/iotest"

	"github.com/sable/sable"
)

var fileCases = group{
	"transfers": func(c *check) {
		b := c.used()
		for _, size := range []int64{0, 1, 20_000, int64(b.scaled(200_000_000, 10_000_000))} {
			sent, back := sha256.New(), sha256.New()
			c.must(b.Upload(c.Context(), "new/dir/blob", io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent), 0))
			c.must(b.Download(c.Context(), "/workspace/new/dir/blob", back))
			c.equal("the hash on the way out", back.Sum(nil), sent.Sum(nil))
			b.bash("sha256sum < new/dir/blob").prints(hex.EncodeToString(sent.Sum(nil)) + "  -\n")
		}
	},
	"failed_upload_keeps_the_old_file": func(c *check) {
		b := c.limited(sable.Limits{Disk: 1 << 20})
		c.must(b.Upload(c.Context(), "f", strings.NewReader("old"), 0o700))
		if err := b.Upload(c.Context(), "f", io.MultiReader(strings.NewReader("new"), iotest.ErrReader(io.ErrNoProgress)), 0); !errors.Is(err, io.ErrNoProgress) {
			c.Errorf("a reader that fails: %v", err)
		}
		if err := b.WriteFile(c.Context(), "f", make([]byte, 8<<20)); !errors.Is(err, sable.ErrInvalid) {
			c.Errorf("an upload past the disk limit: %v", err)
		}
		b.bash("ls -A; stat -c %a f; cat f").prints("f\n700\nold")
	},
	"an_edit_keeps_links_and_other_writers_changes": func(c *check) {
		b := c.used()
		b.bash("printf 'a long text' > f; chmod 750 f; ln f hard; ln -s f soft").ok()
		tries := 0
		c.must(b.Edit(c.Context(), "soft", func(content []byte) ([]byte, error) {
			tries++
			if tries == 1 {
				b.bash("printf 'theirs' > f").ok()
			}
			return append(content, ", mine"...), nil
		}))
		b.bash("cat hard; stat -c ' %a %h' f; readlink soft").prints("theirs, mine 750 2\nf\n")
		c.must(b.Rewrite(c.Context(), "hard", []byte("less")))
		b.bash("cat f; ls -A").prints("lessf\nhard\nsoft\n")
	},
	"errors_are_typed_however_long_the_path": func(c *check) {
		b, ctx := c.used(), c.Context()
		long := "typed" + strings.Repeat("/"+strings.Repeat("x", 200), 6)
		c.must(b.WriteFile(ctx, long+"/full/file", nil))
		c.must(b.Mkdir(ctx, long+"/empty"))
		_, readErr := b.ReadFile(ctx, long)
		_, listErr := b.ReadDir(ctx, long+"/full/file")
		for _, try := range []struct{ got, want error }{
			{readErr, sable.ErrIsDir},
			{listErr, sable.ErrNotDir},
			{b.WriteFile(ctx, long+"/full/file/below", nil), sable.ErrNotDir},
			{b.Mkdir(ctx, long+"/full/file"), sable.ErrNotDir},
			{b.Move(ctx, long+"/empty", long+"/full"), sable.ErrNotEmpty},
		} {
			if !errors.Is(try.got, try.want) || !errors.Is(try.got, sable.ErrInvalid) {
				c.Errorf("want %q, got %v", try.want, try.got)
			}
		}
		c.must(b.Remove(ctx, "typed"))
	},
	"folders_and_links": func(c *check) {
		b := c.used()
		c.must(b.Put(c.Context(), "put/folder", sable.NewEntry{Folder: true, Perm: new(fs.FileMode(0o710))}))
		c.must(b.Put(c.Context(), "put/folder", sable.NewEntry{Folder: true}))
		c.must(b.Put(c.Context(), "put/link", sable.NewEntry{Link: "folder"}))
		c.must(b.Put(c.Context(), "put/link", sable.NewEntry{Link: "/missing"}))
		if err := b.Put(c.Context(), "put/folder", sable.NewEntry{Link: "x"}); !errors.Is(err, sable.ErrIsDir) {
			c.Errorf("a link in place of a folder: %v", err)
		}
		b.bash("cd put; ls -A; stat -c %a folder; readlink link").prints("folder\nlink\n710\n/missing\n")
	},
	"stalled_uploads_hold_up_no_other": func(c *check) {
		b := c.used()
		var uploads sync.WaitGroup
		defer uploads.Wait()
		for i := range 10 {
			r, w := io.Pipe()
			defer w.Close()
			uploads.Go(func() {
				defer r.Close()
				if err := b.Upload(c.Context(), strconv.Itoa(i), r, 0); err != nil {
					c.Error(err)
				}
			})
			_, err := w.Write(make([]byte, 1<<20)) // more than the stream buffers, so the guest has begun
			c.must(err)
		}
		c.must(b.WriteFile(c.Context(), "other", []byte("done")))
	},
	"list_and_remove": func(c *check) {
		b := c.used()
		b.bash(`mkdir -p d/e; echo 1234 > d/$'\xff'; ln -s e d/link; mkfifo pipe`).ok()
		list, err := b.ReadDir(c.Context(), "d")
		c.must(err)
		if len(list) != 3 || !list[0].Mode.IsDir() || list[1].Link != "e" || list[2].Name != "\xff" || list[2].Size != 5 {
			c.Errorf("the listing is %+v", list)
		}
		for _, name := range []string{"d", "pipe", "/dev/zero", ""} {
			if _, err := b.ReadFile(c.Context(), name); !errors.Is(err, sable.ErrInvalid) {
				c.Errorf("reading %q: %v", name, err)
			}
		}
		c.must(b.Remove(c.Context(), "d"))
		if _, err := b.ReadFile(c.Context(), "d/link"); !errors.Is(err, fs.ErrNotExist) {
			c.Errorf("reading a removed file: %v", err)
		}
	},
	"net_difference": func(c *check) {
		b := c.used()
		for _, name := range []string{"same", "edited", "gone", "moved"} {
			c.must(b.WriteFile(c.Context(), name, []byte("abc")))
		}
		r := b.bash(`printf abc > same; printf xyz > edited; rm gone; mkdir d; mv moved d/; touch brief; rm brief; touch ~/elsewhere`)
		r.ok().changed("created /workspace/d/moved", "modified /workspace/edited", "deleted /workspace/gone", "deleted /workspace/moved")
		sum := sha256.Sum256([]byte("xyz"))
		c.equal("the edit", r.Files[1], sable.FileChange{Path: "/workspace/edited", Change: "modified", Size: 3, SHA256: hex.EncodeToString(sum[:])})
		b.exec("true").changed()
	},
	"flags": func(c *check) {
		c.used().bash("mkdir -p a/.git; ln -s /etc/passwd abs; ln -s ../../x a/up; ln -s ../abs a/near").ok().changed(
			"created /workspace/a/.git git", "created /workspace/a/near", "created /workspace/a/up outward_link", "created /workspace/abs outward_link")
	},
	"too_many_changes_are_cut": func(c *check) {
		code := sable.Code{Source: "import os\nfor i in range(1500): open(f'f{i}', 'w').close()\nos.mkdir('z'); os.mkdir('z/.git')"}
		r := c.fresh().script(code).ok()
		c.equal("files", len(r.Files), 1000)
		c.equal("truncated", r.Truncated, []string{"files"})
		c.equal("the last flag", r.Files[len(r.Files)-1].Flag, "git")
	},
	"bulk_hides_no_deletion": func(c *check) {
		b := c.fresh()
		b.bash("mkdir src; echo a > src/cli.py; echo a > src/edited.py").ok()
		r := b.python("import os\nos.makedirs('.venv/lib')\nfor i in range(1010): open(f'.venv/lib/f{i}', 'w').close()\n" +
			"os.remove('src/cli.py'); open('src/edited.py', 'w').close(); open('src/new.py', 'w').close()").ok()
		var last []string
		for _, f := range r.Files[len(r.Files)-3:] {
			last = append(last, f.Change+" "+f.Path)
		}
		c.equal("the last files", last, []string{"deleted /workspace/src/cli.py", "modified /workspace/src/edited.py", "created /workspace/src/new.py"})
		c.equal("the summary", r.FileSummary, &sable.FileSummary{
			FileCounts: sable.FileCounts{Created: 1011, Modified: 1, Deleted: 1},
			Unlisted:   []sable.FolderCounts{{Folder: "/workspace/.venv", FileCounts: sable.FileCounts{Created: 13}}},
		})
	},
	"collect": func(c *check) {
		code := sable.Code{Language: sable.Bash, Options: sable.Options{Collect: []string{"*.bin"}}}
		code.Source = `mkdir d; printf '\377\000' > d/a.bin; : > empty.bin; head -c 17000000 /dev/zero > huge.bin; ln -s d/a.bin link.bin; echo x > other`
		r, err := sable.Run(c.Context(), c.target.Backend, c.spec(sable.Spec{}), code)
		c.must(err)
		got := map[string][]byte{}
		for _, f := range r.Files {
			if f.Content != nil {
				got[f.Path] = f.Content
			}
		}
		c.equal("contents", got, map[string][]byte{"/workspace/d/a.bin": {0xff, 0}, "/workspace/empty.bin": {}})
		c.equal("truncated", r.Truncated, []string{"files"})
	},
	"calls_have_only_the_codes_privileges": func(c *check) {
		b := c.used()
		b.bash("echo x > locked; chmod 000 locked; ln -s /proc/self/environ env; ln -s /proc/self/fd fds").ok()
		unread := []string{"env", "fds/4", "/proc/self/mem", "/proc/1/maps", "/proc/self/root/proc/1/status", "/dev/fd/4"}
		unwritten := []string{"/proc/self/oom_score_adj"}
		if !c.target.Root {
			unread, unwritten = append(unread, "locked"), append(unwritten, "locked", "/usr/sable-conformance-probe")
		}
		for _, name := range unread {
			var leaked bytes.Buffer
			if err := b.Download(c.Context(), name, &leaked); !errors.Is(err, fs.ErrPermission) {
				c.Errorf("reading %s: %v, %.100q", name, err, &leaked)
			}
		}
		for _, name := range unwritten {
			if err := b.WriteFile(c.Context(), name, []byte("1")); !errors.Is(err, sable.ErrInvalid) {
				c.Errorf("writing %s: %v", name, err)
			}
		}
	},
}
