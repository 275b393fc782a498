package disk

import (
	"bytes"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestAnImagesDiskHasOnlyWhatTheUserMayRead(t *testing.T) {
	debugfs, fsck, store := testenv.Program(t, "/sbin/debugfs"), testenv.Program(t, "/sbin/e2fsck"), image.New(t.TempDir())
	put := func(entries ...string) {
		if _, err := store.Import(t.Context(), bytes.NewReader(imagetest.Tar(entries...)), "x"); err != nil {
			t.Error(err)
		}
	}
	put("0600 0:0 usr/key=secret", "0700 0:0 usr/closed/", "usr/closed/f=secret", "0600 1000:0 usr/own=plain", "0600 1000:0 usr/same => usr/own",
		"4711 0:0 usr/run=program", "0711 0:0 usr/passage/", "usr/passage/f=inside", "usr/link -> own")
	held, err := store.Acquire("x")
	if err != nil {
		t.Fatal(err)
	}
	defer put("usr/") // frees the root
	defer held.Release()
	put("usr/newer")

	path, err := OfImage(t.Context(), held, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	const want = "040000 0 closed 100000 0 key 120777 0 link 100644 0 own 040111 0 passage 100111 0 run 100644 0 same inside program plain"
	got := shell(t, "/", `$3 -fn $2 >/dev/null 2>&1; $1 -R 'ls -p /usr' $2 2>/dev/null | awk -F/ '$6 ~ /^[a-z]/ {print $3, $4, $6}'
		for f in passage/f run same; do $1 -R "cat /usr/$f" $2 2>/dev/null; echo; done`, debugfs, path, fsck)
	if got = strings.Join(strings.Fields(got), " "); got != want {
		t.Errorf("got %q", got)
	}
	if data, _ := os.ReadFile(path); bytes.Contains(data, []byte("secret")) || bytes.Count(data, []byte("plain")) != 1 {
		t.Error("the disk has a secret, or has a linked file twice")
	}
}
