//go:build linux

package filesync

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/protocol"
)

// liar is a guest that reports what it is told to. Each file holds as many x as its size, and excess more.
type liar struct {
	changes []protocol.Entry
	excess  int
	refused []protocol.Refused // of what is pushed
	renames int                // how many more times a job renames the temporary file before it can be fetched
	answers int                // if not 0, the stream breaks after this many files
	fetched bool
}

func temporary(n int) string { return fmt.Sprint("/w/temporary", n) }

func (l *liar) Changes(_ context.Context, each func([]protocol.Entry) error) (protocol.Listed, error) {
	defer func() { l.changes = nil }()
	if l.renames > 0 && l.fetched {
		l.renames--
		l.changes = []protocol.Entry{gone(temporary(l.renames + 1)), file(temporary(l.renames), 1)}
	}
	return protocol.Listed{}, each(l.changes)
}

func (l *liar) Exchange(_ context.Context, request *protocol.Request, talk func(*protocol.Conn) error) error {
	var answer bytes.Buffer
	out := protocol.NewConn(&answer, 0)
	for i, e := range request.Entries {
		l.fetched = true
		if l.renames > 0 && string(e.Path) == temporary(l.renames) {
			_ = out.Answer(nil, fs.ErrNotExist)
		} else if l.answers == 0 || i < l.answers {
			_, _ = out.Write(bytes.Repeat([]byte("x"), int(e.Size)+l.excess))
			_ = out.Send(protocol.KindEOF, nil)
		}
	}
	_ = out.Answer(l.refused, nil)
	return talk(protocol.NewConn(struct {
		io.Reader
		io.Writer
	}{&answer, io.Discard}, protocol.MaxGuestFrame))
}

// Tree describes all beneath dir, one entry a line.
func Tree(t testing.TB, dir string) string {
	var out strings.Builder
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			content = string(data)
		}
		fmt.Fprintf(&out, "%s %v %.40q\n", path[len(dir)+1:], info.Mode(), content)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// Write makes files beneath dir from pairs of a name and a content.
func Write(t testing.TB, dir string, pairs ...string) {
	for ; len(pairs) > 0; pairs = pairs[2:] {
		path := filepath.Join(dir, pairs[0])
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(pairs[1]), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

// deceive syncs world/shared at /w for a liar, with 1 MiB of room.
func deceive(t *testing.T, guest *liar, changes ...protocol.Entry) (before, after string, misses []Miss, err error) {
	synctest.Test(t, func(t *testing.T) { before, after, misses, err = deceiveNow(t, guest, changes) }) // where files settle at once
	return before, after, misses, err
}

func deceiveNow(t *testing.T, guest *liar, changes []protocol.Entry) (before, after string, misses []Miss, err error) {
	world := t.TempDir()
	Write(t, world, "canary", "safe", "shared/.git/config", "safe", "shared/.env", "secret", "shared/file", "old", "shared/inner/own", "safe")
	if err := errors.Join(os.Symlink(".git", world+"/shared/in"), os.Symlink("..", world+"/shared/out"), os.Link(world+"/canary", world+"/shared/hard")); err != nil {
		t.Fatal(err)
	}
	planned, err := mounts.Plan([]mounts.Request{{Host: world + "/shared", Guest: "/w", Writable: true}}, mounts.Policy{Hide: []string{".env"}})
	if err != nil {
		t.Fatal(err)
	}
	origin := review.Origin{Sandbox: rand.Text(), Folders: []review.Folder{asWorkspace(&planned[0])}}
	m, err := Open(t.Context(), guest, Config{Copies: planned, Covered: []string{"/w/inner"}, Growth: 1 << 20, Origin: origin})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	before, guest.changes = Tree(t, world), changes
	err = m.Collect(t.Context())
	return before, Tree(t, world), m.Outcome().Misses, err
}

func asWorkspace(m *mounts.Mount) review.Folder {
	f := review.FolderOf(m)
	f.Guest = protocol.Workspace
	return f
}

func file(path string, size int64) protocol.Entry {
	return protocol.Entry{Path: protocol.Text(path), Change: protocol.Modified, Mode: 0o644, Size: size}
}

func gone(path string) protocol.Entry {
	return protocol.Entry{Path: protocol.Text(path), Change: protocol.Deleted}
}

func TestALiarChangesNothingThatIsNotItsOwn(t *testing.T) {
	for _, path := range []string{
		"/w/../canary", "/canary", "canary", "/w", "/w/", "/w/.", "/w//file", "/w/./file", "/w/file/", "/w/file\x00", "/wfile", "/w/" + strings.Repeat("a/", 3000),
		"/w/out/canary", "/w/out/new", "/w/in/config", "/w/in/new", "/w/.git", "/w/.git/config", "/w/.git/new", "/w/.env", "/w/inner", "/w/inner/own",
	} {
		folder, link := file(path, 0), file(path, 0)
		folder.Mode, link.Mode, link.Target = fs.ModeDir|0o777, fs.ModeSymlink, "/"
		for _, e := range []protocol.Entry{file(path, 3), gone(path), folder, link} {
			if before, after, _, err := deceive(t, &liar{}, e); err != nil || before != after {
				t.Errorf("%.80q as %s %v: %v; the host has\n%s", path, e.Change, e.Mode, err, after)
			}
		}
	}
}

func TestAnEditOutlastsAJobThatKeepsRenamingItsFile(t *testing.T) {
	const renames = 8
	_, after, misses, err := deceive(t, &liar{renames: renames}, file("/w/file", 2), file(temporary(renames), 1))
	if err != nil || len(misses) != 0 || !strings.Contains(after, `shared/file -rw-r--r-- "xx"`) {
		t.Errorf("got %v and the misses %v; the host has\n%s", err, misses, after)
	}
	// One that never stops does not hold up the call for ever, and is named as the cause.
	before, after, misses, err := deceive(t, &liar{renames: 1000}, file("/w/file", 2), file(temporary(1000), 1))
	if err != nil || len(misses) != 1 || !errors.Is(misses[0].why, errKeepsMoving) || before != after {
		t.Errorf("got %v and the misses %v; the host has\n%s", err, misses, after)
	}
}

func TestLinksAreReplacedAndModesArePlain(t *testing.T) {
	setID := file("/w/hard", 3)
	setID.Mode = 0o755 | fs.ModeSetuid | fs.ModeSetgid
	_, after, misses, err := deceive(t, &liar{}, setID, file("/w/out", 1),
		protocol.Entry{Path: "/w/new", Mode: fs.ModeSymlink, Target: ".git"}, protocol.Entry{Path: "/w/device", Mode: fs.ModeDevice})
	for _, want := range []string{`canary -rw-r--r-- "safe"`, `config -rw-r--r-- "safe"`, `hard -rwxr-xr-x "xxx"`, `out -rw-r--r-- "x"`} {
		if err != nil || !strings.Contains(after, want) || strings.Contains(after, "device") || len(misses) != 0 {
			t.Errorf("want %s; got %v, %v and\n%s", want, err, misses, after)
		}
	}
	_, after, misses, err = deceive(t, &liar{}, protocol.Entry{Path: "/w/new", Mode: fs.ModeSymlink, Target: ".git"}, file("/w/new/config", 1))
	if err != nil || !strings.Contains(after, `config -rw-r--r-- "safe"`) || len(misses) != 1 {
		t.Errorf("through a new link: %v, %v and\n%s", err, misses, after)
	}
}

func TestWhatIsTakenIsBounded(t *testing.T) {
	if before, after, _, err := deceive(t, &liar{excess: 1}, file("/w/file", 3)); !errors.Is(err, protocol.ErrProtocol) || before != after {
		t.Errorf("more than was listed: %v\n%s", err, after)
	}
	_, after, misses, err := deceive(t, &liar{}, file("/w/a", 600<<10), file("/w/a", 600<<10), file("/w/b", 600<<10), file("/w/c", -1), file("/w/d", 1<<62), gone("/w/file"))
	if err != nil || !strings.Contains(after, "shared/a ") || strings.Contains(after, "shared/b ") || !strings.Contains(after, "shared/file ") || len(misses) != 4 {
		t.Errorf("too many bytes: %v, %v\n%s", err, misses, after)
	}
	var empty []protocol.Entry
	for i := range 4200 {
		empty = append(empty, file(fmt.Sprint("/w/", i), 0))
	}
	if _, _, misses, _ := deceive(t, &liar{}, empty...); len(misses) != 4200-(1<<20)/entryCost {
		t.Errorf("too many entries: %d were refused", len(misses))
	}
}

func TestAGuestThatEndsHalfWayLosesNoFile(t *testing.T) {
	if before, after, _, err := deceive(t, &liar{answers: 1}, gone("/w/file"), file("/w/first", 1), file("/w/moved", 3)); err == nil || before != after {
		t.Errorf("got %v and\n%s", err, after)
	}
}

// A sandbox whose disk is full keeps the start of a file that is pushed, and reports that as a change.
func TestAFileThatWasCutOnItsWayInDoesNotComeBack(t *testing.T) {
	dir, guest := t.TempDir(), &liar{}
	Write(t, dir, "file", "whole")
	planned, err := mounts.Plan([]mounts.Request{{Host: dir, Guest: "/w", Writable: true}}, mounts.Policy{})
	if err != nil {
		t.Fatal(err)
	}
	origin := review.Origin{Sandbox: rand.Text(), Folders: []review.Folder{asWorkspace(&planned[0])}}
	m, err := Open(t.Context(), guest, Config{Copies: planned, Growth: 1 << 20, Origin: origin})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	guest.refused = []protocol.Refused{{Path: "/w/file", Why: "no space left on device"}}
	err = errors.Join(os.Chtimes(dir+"/file", time.Time{}, time.Unix(1, 0)), m.Refresh(t.Context()))
	guest.refused, guest.changes = nil, []protocol.Entry{file("/w/file", 2)}
	if err := errors.Join(err, m.Collect(t.Context())); err != nil || m.Outcome().Count == 0 || !strings.Contains(Tree(t, dir), `file -rw-r--r-- "whole"`) {
		t.Errorf("got %v and\n%s", err, Tree(t, dir))
	}
}

func TestAMissDoesNotNameTheTemporaryFile(t *testing.T) {
	_, _, misses, err := deceive(t, &liar{}, protocol.Entry{Path: "/w/link", Mode: fs.ModeSymlink, Target: "a\x00b"})
	if err != nil || len(misses) != 1 || misses[0].Why(nil) != "invalid argument" {
		t.Errorf("got %v, %v", misses, err)
	}
}
