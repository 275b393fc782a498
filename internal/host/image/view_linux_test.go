package image

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/host/image/imagetest"
)

// wantShown checks paths of a root, on the disk and in its list. Each is wanted as "MODE SIZE", as "MODE" for a folder, or as "" if it is absent.
func wantShown(t *testing.T, held *Ref, want map[string]string) {
	t.Helper()
	describe := func(mode fs.FileMode, size int64) string {
		if mode.IsDir() {
			return mode.String()
		}
		return fmt.Sprint(mode, " ", size)
	}
	files, err := held.Files(t.Context())
	ok(t, err)
	listed := map[string]string{}
	for _, f := range files {
		listed[f.Path] = describe(f.Mode, f.Size)
	}
	for name, shown := range want {
		onDisk := ""
		if info, err := os.Lstat(filepath.Join(held.Root, name)); err == nil {
			onDisk = describe(info.Mode(), info.Size())
		}
		if onDisk != shown || listed["/"+name] != shown {
			t.Errorf("%s is %q and is listed as %q, want %q", name, onDisk, listed["/"+name], shown)
		}
	}
}

func TestARootHasOnlyWhatTheUserMayRead(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	s := newStore(t)
	mustImport(t, s, "x", saved(tarOf(
		"0700 0:0 ./", "0600 0:0 roots=1", "0600 1000:0 own=1", "0640 0:1000 group=1", "0640 0:42 shadow=1", "0604 0:1000 not-group=1",
		"0044 1000:0 not-owner=1", "0744 0:0 text=1", "6777 0:0 set-id=1", "4711 0:0 run-only=1", "4711 0:0 run-too => run-only",
		"0700 0:0 closed/", "closed/a=1", "linked => closed/a", "0744 0:0 list-only/", "list-only/a=1", "0711 0:0 passage/", "passage/a=1",
		"0700 1000:1000 mine/", "mine/a=1", "0700 0:0 opened/", "opened/a=1", "shut/a=1", "0700 0:0 kept/", "relinked=1", "lowered=1",
	), tarOf("opened/", "0700 0:0 shut/", "kept/a=1", "0600 0:0 other-name => relinked", "0600 0:0 lowered=2")))
	held := acquire(t, s, "x")
	const closed, plain, program, closedDir, dir = "---------- 0", "-rw-r--r-- 1", "-rwxr-xr-x 1", "d---------", "drwxr-xr-x"
	wantShown(t, held, map[string]string{
		"": dir, "roots": closed, "own": plain, "group": plain, "shadow": closed, "not-group": closed, "not-owner": closed,
		"text": plain, "set-id": program, "run-only": "---x--x--x 1", "run-too": "---x--x--x 1",
		"closed": closedDir, "closed/a": "", "linked": plain, "list-only": closedDir, "list-only/a": "", "passage": "d--x--x--x", "passage/a": plain,
		"mine": dir, "mine/a": plain, "opened/a": plain, "shut/a": "", "kept/a": "", "relinked": closed, "other-name": closed, "lowered": closed,
		"etc/hosts": "-rw-r--r-- 0",
	})
	for _, name := range []string{"own", "mine", "run-only", "roots"} {
		if info, err := os.Stat(filepath.Join(held.Root, name)); err != nil || !info.ModTime().Equal(imagetest.Time) {
			t.Errorf("%s lacks its time: %v, %v", name, info, err)
		}
	}
	held.Release()
	ok(t, s.Remove(t.Context(), "x"))
	wantStored(t, s, 0, 0, 0)
}

func TestMountPointsOpenNothing(t *testing.T) {
	s := newStore(t)
	mustImport(t, s, "x", saved(tarOf("0700 0:0 etc/", "etc/key=1", "etc/passwd=1", "0700 0:0 var/", "var/key=1", "0700 0:0 root/", "root/homes/key=1", "home -> root/homes")))
	held := acquire(t, s, "x")
	wantMountPoints(t, held.Root)
	wantShown(t, held, map[string]string{"etc/key": "", "etc/passwd": "-rw-r--r-- 0", "var": "drwxr-xr-x", "var/key": "", "home/key": ""})
}

// withHeaders returns an archive of entries that have no content.
func withHeaders(t *testing.T, headers ...tar.Header) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, h := range headers {
		ok(t, w.WriteHeader(&h))
	}
	ok(t, w.Close())
	return archive.Bytes()
}

func TestAccessControlListsCount(t *testing.T) {
	const user, group = 2, 8
	file := func(name string, mode int64, tag, rights uint16, id uint32) tar.Header {
		le := binary.LittleEndian
		list := le.AppendUint32(le.AppendUint16(le.AppendUint16([]byte{2, 0, 0, 0}, tag), rights), id)
		return tar.Header{Name: name, Mode: mode, PAXRecords: map[string]string{"SCHILY.xattr.system.posix_acl_access": string(list)}}
	}
	s := newStore(t)
	mustImport(t, s, "x", saved(withHeaders(t, file("denied", 0o644, user, 0, 1000), file("granted", 0o640, user, 4, 1000), file("masked", 0o620, user, 4, 1000),
		file("by-group", 0o640, group, 4, 1000), file("anothers", 0o640, user, 4, 1001))))
	const closed, plain = "---------- 0", "-rw-r--r-- 0"
	wantShown(t, acquire(t, s, "x"), map[string]string{"denied": closed, "granted": plain, "masked": closed, "by-group": plain, "anothers": closed})
}

func TestAttributesAreOnlyRecords(t *testing.T) {
	const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	layer := withHeaders(t,
		tar.Header{Name: "ping", Mode: 0o6755, Uid: 7, Gid: 3_000_000, PAXRecords: map[string]string{"SCHILY.xattr.security.capability": netRaw, "SCHILY.xattr.user.a": "\xff"}},
		tar.Header{Name: "null", Typeflag: tar.TypeChar, Mode: 0o666, Devmajor: 1, Devminor: 3},
		tar.Header{Name: "disk", Typeflag: tar.TypeBlock, Mode: 0o660, Gid: 6, Devmajor: 8},
		tar.Header{Name: "pipe", Typeflag: tar.TypeFifo, Mode: 0o600},
		tar.Header{Name: "spool/", Typeflag: tar.TypeDir, Mode: 0o1777})
	s := newStore(t)
	mustImport(t, s, "x", saved(layer))

	var got []string
	ok(t, readIndex(t.Context(), s.path("layers", layerFolder(hashOf(string(layer)))), func(e entry, _ string) error {
		got = append(got, fmt.Sprintf("%s %s %o %d:%d %d,%d %q", e.Kind, e.Path, e.Mode, e.UID, e.GID, e.Major, e.Minor, e.Xattrs))
		return nil
	}))
	want := []string{
		fmt.Sprintf(`file ping 6755 7:3000000 0,0 [{"security.capability" %q} {"user.a" "\xff"}]`, netRaw),
		"char null 666 0:0 1,3 []", "block disk 660 0:6 8,0 []", "fifo pipe 600 0:0 0,0 []", "dir spool 1777 0:0 0,0 []",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the index (-want +got):\n%s", diff)
	}
	ok(t, filepath.Walk(s.dir, func(path string, info fs.FileInfo, err error) error {
		ok(t, err)
		_, noCapability := unix.Lgetxattr(path, "security.capability", nil)
		if info.Mode()&^(fs.ModeDir|0o755) != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || noCapability == nil {
			t.Errorf("%s has an attribute of the image's: %v", path, info.Mode())
		}
		return nil
	}))
}

func TestAClosedRootIsNeverSilent(t *testing.T) {
	packed := func(owner string) []byte {
		return tarOf("0700 "+owner+" ./", "0700 "+owner+" bin/", "0700 "+owner+" bin/sh=1")
	}
	for name, c := range map[string]struct {
		archive []byte
		note    string
		runs    bool
	}{
		"an ordinary user's umask":  {packed("1234:1234"), "uid 1234 owns all", true},
		"the same by uid 1000":      {packed("1000:1000"), "", true},
		"root's umask":              {packed("0:0"), "cannot enter /bin", false},
		"an image's layer":          {saved(packed("1234:1234")), "cannot enter /bin", false},
		"several owners":            {tarOf("0700 1234:0 bin/", "0700 0:0 bin/sh=1"), "cannot enter /bin", false},
		"closed programs":           {tarOf("bin/", "0700 0:0 bin/sh=1"), "can run no program", false},
		"a packer's one secret":     {tarOf("0755 1234:0 bin/sh=1", "0600 1234:0 key=1"), "such as /key", true},
		"a system with its secrets": {tarOf("0755 0:0 bin/sh=1", "0600 0:0 key=1"), "", true},
	} {
		s := newStore(t)
		mustImport(t, s, "x", c.archive)
		held := acquire(t, s, "x")
		info, err := os.Stat(held.Root + "/bin/sh")
		if runs := err == nil && info.Mode() == 0o755; runs != c.runs || !strings.Contains(held.Note, c.note) || (held.Note == "") != (c.note == "") {
			t.Errorf("%s: its shell runs: %t, and its note is %q", name, runs, held.Note)
		}
		if key, _ := os.ReadFile(held.Root + "/key"); len(key) > 0 {
			t.Errorf("%s: the key can be read", name)
		}
	}
}
