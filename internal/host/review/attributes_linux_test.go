package review_test

import (
	"errors"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
)

// Without its access list, the file would be open to its group, since the mode shows the list's mask.
func TestAReplacedFileKeepsItsAccessListAndAttributes(t *testing.T) {
	const accessList = "\x02\x00\x00\x00" +
		"\x01\x00\x06\x00\xff\xff\xff\xff" + // user::rw-
		"\x02\x00\x06\x00\xe1\x10\x00\x00" + // user:4321:rw-
		"\x04\x00\x00\x00\xff\xff\xff\xff" + // group::---
		"\x10\x00\x06\x00\xff\xff\xff\xff" + // mask::rw-
		"\x20\x00\x00\x00\xff\xff\xff\xff" // other::---
	attributes := map[string]string{"system.posix_acl_access": accessList, "user.origin": "the host"}
	dir := folder(t, "mkdir d; echo old > d/f")
	file := filepath.Join(dir, "d/f")
	for name, value := range attributes {
		err := unix.Setxattr(file, name, []byte(value), 0)
		testenv.That(t, !errors.Is(err, unix.ENOTSUP), "a temporary folder with access lists and extended attributes")
		must(t, err)
	}
	id := edit(t, copying(), sable.Spec{Workspace: dir}, "echo new > d/f")
	same(t, "refused", apply(t, id), nothing)
	onHost(t, dir, `[ "$(cat d/f)" = new ]`)
	for name, want := range attributes {
		value := make([]byte, 256)
		n, err := unix.Getxattr(file, name, value)
		must(t, err)
		same(t, name, string(value[:n]), want)
	}
}
