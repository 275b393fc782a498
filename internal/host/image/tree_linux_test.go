package image

import (
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/base/errdefs"
)

func TestLayersStack(t *testing.T) {
	type list = []string
	for name, c := range map[string]struct{ lower, upper, want list }{
		"file replaces file":      {list{"a=1", "b=1"}, list{"a=2"}, list{"a=2", "b=1"}},
		"folders merge":           {list{"d/a"}, list{"d/", "d/b"}, list{"d/a", "d/b"}},
		"file replaces folder":    {list{"d/a"}, list{"d=x"}, list{"d=x"}},
		"folder replaces file":    {list{"d=x"}, list{"d/", "d/a"}, list{"d/a"}},
		"file replaces link":      {list{"a=1", "l -> a"}, list{"l=2"}, list{"a=1", "l=2"}},
		"whiteout":                {list{"a", "b", "d/e/f"}, list{".wh.a", ".wh.d", "no/.wh.such"}, list{"b"}},
		"whiteout of a link":      {list{"d/a", "l -> d"}, list{".wh.l"}, list{"d/a"}},
		"whiteout spares its own": {list{"d/old"}, list{"d/new", ".wh.d"}, list{"d/new"}},
		"whiteout of dots":        {list{"d/a"}, list{"d/.wh..", "d/.wh..."}, list{"d/a"}},
		"opaque first":            {list{"d/old", "e"}, list{"d/.wh..wh..opq", "d/new"}, list{"d/new", "e"}},
		"opaque last":             {list{"d/s/old"}, list{"d/s/", "d/s/new", "d/.wh..wh..opq"}, list{"d/s/new"}},
		"through a link":          {list{"usr/bin/", "bin -> usr/bin"}, list{"bin/x"}, list{"bin -> usr/bin", "usr/bin/x"}},
		"hard link to lower":      {list{"a=1"}, list{"b => a", "a=2"}, list{"a=2", "b=1"}},
		"rooted names":            {list{"./", "./a"}, list{"/b", "d/../c"}, list{"a", "b", "c"}},
		"name not in UTF-8":       {list{"\xff=1"}, list{"l -> \xfe"}, list{"l -> \xfe", "\xff=1"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			mustImport(t, s, "x", saved(tarOf(c.lower...), tarOf(c.upper...)))
			wantFiles(t, acquire(t, s, "x").Root, c.want...)
		})
	}
}

func TestBadEntriesAreRefused(t *testing.T) {
	for problem, entries := range map[string][]string{
		"outside the root": {"../a"},
		"points outside":   {"a => ../b"},
		"image lacks":      {"a => b"},
		"needs a folder":   {"a", "a/b"},
		"too many links":   {"a -> b", "b -> a", "a/c"},
		"too long a path":  {strings.Repeat("n", 256)},
		`\x1b`:             {"../\x1b[2J"},
	} {
		s := newStore(t)
		wantError(t, tryImport(t, s, "x", saved(tarOf(entries...))), errdefs.ErrInvalid, problem)
		wantStored(t, s, 0, 0, 0)
	}
}

func TestLinksResolveInsideTheRoot(t *testing.T) {
	s := newStore(t)
	mustImport(t, s, "x", tarOf("usr/absolute -> /opt", "usr/absolute/a", "usr/up -> ../../../opt", "usr/up/b"))
	wantFiles(t, filepath.Join(acquire(t, s, "x").Root, "opt"), "a", "b")

	outside := t.TempDir()
	ok(t, os.WriteFile(filepath.Join(outside, "canary"), []byte("safe"), 0o600))
	climb := strings.Repeat("../", 20) + outside[1:]

	for _, target := range []string{outside, climb} {
		s := newStore(t)
		mustImport(t, s, "x", saved(tarOf("l -> "+target, "l/new=1"), tarOf("l/.wh.canary"), tarOf("l/canary=2")))
		wantFiles(t, outside, "canary=safe")
		wantError(t, tryImport(t, s, "y", saved(tarOf("l -> "+target, "copy => l/canary"))), errdefs.ErrInvalid, "image lacks")
	}

	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	path := func() string {
		return pick("", "", "a/", "etc/", "home/") + pick("a", "etc", "home", "canary", "hosts", "user", ".wh.canary", opaqueMarker)
	}
	s, accepted := newStore(t), 0
	for range 150 {
		entries := []string{"usr/"}
		for range 5 {
			entries = append(entries, path()+pick("/", "=x", " => "+path(), " -> "+outside, " -> "+climb, " -> "+outside+"/canary", " -> /"+path(), " -> .."))
		}
		if err := tryImport(t, s, "x", tarOf(entries...)); err != nil {
			wantError(t, err, errdefs.ErrInvalid, "the entry")
			continue
		}
		accepted++
		held := acquire(t, s, "x")
		wantMountPoints(t, held.Root)
		held.Release()
		ok(t, s.Remove(t.Context(), "x"))
	}
	if accepted < 30 {
		t.Errorf("only %d random archives were accepted", accepted)
	}
	wantFiles(t, outside, "canary=safe")
}

func wantMountPoints(t *testing.T, root string) {
	t.Helper()
	for names, want := range map[string]fs.FileMode{
		"workspace tmp home home/user proc dev sys sable etc":         fs.ModeDir,
		"etc/hosts etc/resolv.conf etc/hostname etc/passwd etc/group": 0,
	} {
		for name := range strings.FieldsSeq(names) {
			if info, err := os.Lstat(filepath.Join(root, name)); err != nil || info.Mode().Type() != want {
				t.Errorf("%s is no mount point: %v, %v", name, info, err)
			}
		}
	}
}

func TestMountPointsReplaceLinks(t *testing.T) {
	s := newStore(t)
	mustImport(t, s, "x", tarOf("usr/passwd=root", "etc/passwd -> ../usr/passwd", "etc/resolv.conf -> /run/none", "tmp -> usr", "proc=file", "home -> usr"))
	root := acquire(t, s, "x").Root
	wantMountPoints(t, root)
	wantFiles(t, root, "etc/passwd=root", "home/passwd=root", "usr/passwd=root")
}

func TestSizeLimits(t *testing.T) {
	big := strings.Repeat("x", 60_000)
	for problem, archive := range map[string][]byte{
		"unpacks to more than":      saved(tarOf("a="+big), tarOf("b="+big)),
		"more than 97.66KiB":        append(tarOf("usr/"), make([]byte, 200_000)...),
		"more than 10 entries":      tarOf(strings.Fields("usr/ a b c d e f g h i j")...),
		"over its limit of entries": tarOf(strings.Repeat("d/", 30)+"a", "usr/"),
	} {
		s := newStore(t)
		s.limits = limits{bytes: 100_000, entries: 10}
		wantError(t, tryImport(t, s, "x", archive), errdefs.ErrInvalid, problem)
		wantStored(t, s, 0, 0, 0)
		mustImport(t, newStore(t), "x", archive)
	}
}
