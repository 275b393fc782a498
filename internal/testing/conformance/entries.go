//go:build unix

package conformance

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/sable/sable"
)

func (c *check) fails(what string, err, want error) {
	c.Helper()
	if !errors.Is(err, want) {
		c.Errorf("%s: got %v, want %v", what, err, want)
	}
}

// awaitChange reads a watch up to a change written "change path", and returns the changes before it.
func (c *check) awaitChange(w *sable.Watcher, want string) (before []string) {
	c.Helper()
	for {
		events, err := w.Next()
		if err != nil {
			c.Fatalf("waiting for %s after %q: %v", want, before, err)
		}
		for _, e := range events {
			if e.Change+" "+e.Path == want {
				return before
			}
			before = append(before, e.Change+" "+e.Path)
		}
	}
}

var entryCases = group{
	"stat": func(c *check) {
		b := c.used()
		b.bash("printf hello > f; chmod 640 f; touch -d @1000000000 f; mkdir d; ln -s d link; ln -s missing broken").ok()
		stat := func(path string) sable.FileInfo {
			info, err := b.Stat(c.Context(), path)
			c.must(err)
			return info
		}
		f, link := stat("/workspace/f"), stat("link")
		c.equal("a file", []any{f.Name, f.Mode, f.Size, f.ModTime.Unix(), f.Owner}, []any{"f", fs.FileMode(0o640), int64(5), int64(1e9), b.User()})
		if link.Mode.Type() != fs.ModeSymlink || link.Link != "d" || link.TargetMode == nil || !link.TargetMode.IsDir() || stat("broken").TargetMode != nil {
			c.Errorf("the links are %+v and %+v", link, stat("broken"))
		}
		_, err := b.Stat(c.Context(), "f/beneath")
		c.fails("a path beneath a file", err, fs.ErrNotExist)
	},
	"mkdir": func(c *check) {
		b := c.used()
		c.must(b.Mkdir(c.Context(), "a/b"))
		c.fails("a folder that is there", b.Mkdir(c.Context(), "a/b"), fs.ErrExist)
		b.bash("stat -c %a a a/b; touch a/b/f").prints("755\n755\n")
		if err := b.Mkdir(c.Context(), "a/b/f"); !errors.Is(err, sable.ErrInvalid) || errors.Is(err, fs.ErrExist) {
			c.Errorf("a file in the way: %v", err)
		}
		for _, entry := range []sable.NewEntry{{}, {Folder: true, Link: "a"}, {Folder: true, Content: strings.NewReader("")}} {
			c.fails("an entry of no one kind", b.Put(c.Context(), "mixed", entry), sable.ErrInvalid)
		}
	},
	"move": func(c *check) {
		b := c.used()
		b.bash("mkdir d; echo new > d/f; echo old > g").ok()
		c.must(b.Move(c.Context(), "d", "made/e"))
		c.must(b.Move(c.Context(), "made/e/f", "g"))
		c.fails("a missing source", b.Move(c.Context(), "d", "unmade/d"), fs.ErrNotExist)
		b.bash("find . | sort; cat g").prints(".\n./g\n./made\n./made/e\nnew\n")
	},
	"walk": func(c *check) {
		b := c.used()
		b.bash("mkdir -p d/b/c; touch d/a d/b/c/deep d/z; ln -s b d/link").ok()
		for depth, want := range map[int]string{1: "a b link z", 2: "a b b/c link z", 9: "a b b/c b/c/deep link z"} {
			list, err := b.Walk(c.Context(), "d", depth)
			c.must(err)
			var names []string
			for _, e := range list {
				names = append(names, e.Name)
			}
			c.equal("the names", strings.Join(names, " "), want)
		}
		_, err := b.Walk(c.Context(), "d", 0)
		c.fails("no depth", err, sable.ErrInvalid)
	},
	"watch": func(c *check) {
		b := c.used()
		ctx, cancel := context.WithTimeout(c.Context(), patience)
		defer cancel()
		_, err := b.Watch(ctx, "d", false)
		c.fails("a missing folder", err, fs.ErrNotExist)
		c.must(b.Mkdir(ctx, "d/sub"))
		deep, err := b.Watch(ctx, "d", true)
		c.must(err)
		defer deep.Close()
		flat, err := b.Watch(ctx, "d", false)
		c.must(err)
		defer flat.Close()

		b.bash("echo 1 > d/sub/f").ok()
		c.awaitChange(deep, "created sub/f")
		c.must(b.Move(ctx, "d/sub/f", "d/g"))
		c.awaitChange(deep, "renamed sub/f")
		c.must(b.Remove(ctx, "d/g"))
		seen := c.awaitChange(flat, "deleted g")
		if !slices.Contains(seen, "created g") || slices.Contains(seen, "created sub/f") {
			c.Errorf("the watch of one folder saw %q", seen)
		}
		cancel()
		_, err = flat.Next()
		c.fails("a cancelled watch", err, context.Canceled)
	},
	"a_watch_catches_up_on_request": func(c *check) {
		b := c.used()
		ctx, cancel := context.WithTimeout(c.Context(), patience)
		defer cancel()
		w, err := b.Watch(ctx, ".", true)
		c.must(err)
		var written atomic.Value
		done := make(chan struct{})
		go func() {
			defer close(done)
			for events, err := w.Next(); err == nil; events, err = w.Next() {
				written.Store(events[len(events)-1].Path)
			}
		}()
		for i := range b.scaled(30, 5) {
			file := "d" + strconv.Itoa(i%3) + "/" + strconv.Itoa(i)
			c.must(b.WriteFile(ctx, file, []byte("x")))
			c.must(w.Sync(ctx))
			c.equal("the last event's path", written.Load(), file)
		}
		cancel()
		<-done
		c.must(w.Sync(c.Context()))
	},
	"home_is_tracked_on_request": func(c *check) {
		home := "/home/user"
		if c.target.Root {
			home = "/root"
		}
		c.open(sable.Spec{TrackHome: true}).bash("touch ~/note").ok().changed("created " + home + "/note")
	},
}
