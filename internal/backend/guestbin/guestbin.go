// Package guestbin finds the sable-guest program, and Sable's other programs beside it.
package guestbin

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

const (
	name   = "sable-guest"
	remedy = "build it with `make build` or `CGO_ENABLED=0 go install ./cmd/...`, and keep it beside this program or set SABLE_GUEST"
)

// path returns where the guest must be. There is no search: a sandbox with a
// writable mount could put a program of its own earlier in the order.
func path() string {
	if named := os.Getenv("SABLE_GUEST"); named != "" {
		return named
	}
	self, _ := os.Executable()
	return filepath.Join(filepath.Dir(self), name)
}

// Full returns where sable-full must be. As for the guest, there is no search.
func Full() string { return besideSelf("sable-full") }

func besideSelf(program string) string {
	if runtime.GOOS == "windows" {
		program += ".exe"
	}
	self, _ := os.Executable()
	return filepath.Join(filepath.Dir(self), program)
}

// Programs returns the paths of Sable's own programs, which no sandbox may change.
func Programs() []string {
	self, _ := os.Executable()
	full := Full()
	// Only what exists can be protected, and sable, under any name, would run a sable-full that a sandbox put there.
	if !exists(full) && isCLI() {
		full = filepath.Dir(full)
	}
	return []string{self, besideSelf("sable"), full, path(), path() + "-amd64", path() + "-arm64"}
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

// isCLI tells sable from a program that uses the library.
func isCLI() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && strings.HasSuffix(build.Path, "/sable/cmd/sable")
}

// Open returns a static Linux guest for a Go architecture. For this machine's,
// which may run on the host, that is always sable-guest. For another it is
// sable-guest-ARCH, if that exists.
func Open(arch string) (*os.File, error) {
	file, _ := filepath.Abs(path())
	if arch != runtime.GOARCH && exists(file+"-"+arch) {
		file += "-" + arch
	}
	f, err := os.Open(file)
	switch {
	case errors.Is(err, os.ErrNotExist) && os.Getenv("SABLE_GUEST") != "":
		return nil, errdefs.Unavailablef("SABLE_GUEST names %q, which does not exist; correct or unset it", file)
	case errors.Is(err, os.ErrNotExist):
		return nil, errdefs.Unavailablef("%s does not exist; %s", file, remedy)
	case err == nil:
		if err = check(f, arch); err == nil {
			return f, nil
		}
		f.Close()
	}
	return nil, errdefs.Unavailablef("%s cannot be the guest: %v; %s", file, err, remedy)
}

// check reads the ELF headers by hand: debug/elf would parse every section, on each start.
func check(f io.ReaderAt, arch string) error {
	const ptInterp, programHeaderSize = 3, 56
	machines := map[string]uint16{"amd64": 62, "arm64": 183}
	head := make([]byte, 4096)
	if n, _ := f.ReadAt(head, 0); n < len(head) || string(head[:6]) != "\x7fELF\x02\x01" {
		return errors.New("it is not a 64-bit Linux program")
	}
	le := binary.LittleEndian
	if le.Uint16(head[18:]) != machines[arch] {
		return errors.New("it is not built for " + arch + " (name such a build " + name + "-" + arch + ")")
	}
	for at, left := le.Uint64(head[32:]), le.Uint16(head[56:]); left > 0 && at < uint64(len(head)-4); at, left = at+programHeaderSize, left-1 {
		if le.Uint32(head[at:]) == ptInterp {
			return errors.New("it is linked dynamically, so it cannot run in every image")
		}
	}
	return nil
}
