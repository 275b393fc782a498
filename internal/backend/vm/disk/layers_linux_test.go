package disk

import (
	"archive/tar"
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestTheDiskOfAWritableRootIsFaithful(t *testing.T) {
	debugfs, fsck, store := testenv.Program(t, "/sbin/debugfs"), testenv.Program(t, "/sbin/e2fsck"), image.New(t.TempDir())
	// Its owner may read and write, the user 7 may read, and so may nobody else.
	const list = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\x07\x00\x00\x00" +
		"\x04\x00\x00\x00\xff\xff\xff\xff" + "\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
	attributes := map[string]string{
		"SCHILY.xattr.user.note": "kept", "SCHILY.xattr.user.large": strings.Repeat("x", 5000),
		"SCHILY.xattr.user.overlay.opaque": "y", "SCHILY.xattr.system.posix_acl_access": list,
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, h := range []tar.Header{
		{Name: "lost+found/", Typeflag: tar.TypeDir, Mode: 0o700},
		{Name: "usr/", Typeflag: tar.TypeDir, Mode: 0o755},
		{Name: "d/", Typeflag: tar.TypeDir, Mode: 0o3775},
		{Name: "d/closed", Mode: 0o640, Gid: 42, PAXRecords: attributes},
		{Name: "d/device", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3},
		{Name: "d/fifo", Typeflag: tar.TypeFifo, Mode: 0o600, Uid: 1000},
		{Name: "d/link", Typeflag: tar.TypeSymlink, Linkname: "run", Uid: 5},
		{Name: "d/run", Mode: 0o4755},
		{Name: "d/same", Typeflag: tar.TypeLink, Linkname: "d/run", Mode: 0o4755},
	} {
		if err := archive.WriteHeader(&h); err != nil {
			t.Fatal(err)
		}
	}
	archive.Close()
	if _, err := store.Import(t.Context(), &layer, "x"); err != nil {
		t.Fatal(err)
	}
	held, err := store.Acquire("x")
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		held.Release()
		if err := store.Remove(t.Context(), "x"); err != nil { // the root's modes hold against the test's clean-up too
			t.Error(err)
		}
	}()
	path, err := OfBase(t.Context(), held, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	got := shell(t, "/", `$3 -fn $2 2>&1 | grep '? no' || true
		$1 -R 'ls -p /d' $2 2>/dev/null | awk -F/ 'NF > 6 && $6 != ".." {print $6, $3, $4 - 65536, $5 - 65536}'
		$1 -R 'stat /d/same' $2 2>/dev/null | grep -o 'Links: [0-9]*'; $1 -R 'ea_list /d/closed' $2 2>/dev/null`, debugfs, path, fsck)
	const want = ". 043775 0 0 closed 100640 0 42 fifo 010600 1000 0 link 120777 5 0 run 104755 0 0 same 104755 0 0 Links: 2 " +
		`Extended attributes: user.note (4) = "kept" system.posix_acl_access (28) = ` +
		"01 00 00 00 01 00 06 00 02 00 04 00 07 00 01 00 04 00 00 00 10 00 04 00 20 00 00 00"
	if got = strings.Join(strings.Fields(got), " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
