package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTheStoreAndAnArchiveGiveTheSameCopyOfAFolder(t *testing.T) {
	folder := []string{
		"0755 1000:1000 tmp/", "0700 0:0 tmp/closed/", "tmp/closed/key=secret", "0640 0:1000 tmp/group=1", "0600 0:0 tmp/key=secret", "tmp/link -> key",
		"4600 1000:0 tmp/own=1", "0711 0:0 tmp/passage/", "tmp/passage/a=1", "0711 0:0 tmp/run-only=secret", "1777 0:0 tmp/shared/",
	}
	want := []string{
		"5 /tmp/closed 0 ", "0 /tmp/group 440 1", "0 /tmp/key 0 ", "2 /tmp/link 444 key", "0 /tmp/own 600 1", "5 /tmp/passage 111 ", "0 /tmp/passage/a 444 1",
		"0 /tmp/run-only 0 ", "5 /tmp/shared 1777 ",
	}
	var got []string
	add := func(h *tar.Header, content io.Reader) (err error) {
		text := &strings.Builder{}
		if h.Size > 0 {
			_, err = io.CopyN(text, content, h.Size)
		}
		got = append(got, fmt.Sprintf("%c %s %o %s%s", h.Typeflag, h.Name, h.Mode, h.Linkname, text))
		return err
	}
	s := newStore(t)
	mustImport(t, s, "x", saved(tarOf(append(folder, "workspace/a", "0700 0:0 home/", "home/user/key=secret")...)))
	ok(t, acquire(t, s, "x").Folders()(t.Context(), []string{"/home/user", "/tmp"}, add))
	ok(t, ReadFolder(bytes.NewReader(tarOf(folder...)), "/tmp", add))
	ok(t, ReadFolder(bytes.NewReader(tarOf("0700 0:0 user/", "user/key=secret")), "/home/user", add))
	if diff := cmp.Diff(append(want, want...), got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	mustImport(t, s, "bare", tarOf("usr/a", "tmp/", "workspace -> /"))
	if acquire(t, s, "bare").Folders() != nil {
		t.Error("an image with nothing there has something to copy")
	}
}
