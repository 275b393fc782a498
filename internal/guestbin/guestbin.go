// Package guestbin finds the sable-guest program.
package guestbin

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/sable/sable/internal/fault"
)

const (
	name   = "sable-guest"
	remedy = "build it with `make build` or `CGO_ENABLED=0 go install ./cmd/...`, and keep it beside sable or set SABLE_GUEST"
)

// candidates lists where the guest for a Go architecture may be, best first.
func candidates(arch string) []string {
	if named := os.Getenv("SABLE_GUEST"); named != "" {
		return []string{named + "-" + arch, named}
	}
	var paths []string
	if self, err := os.Executable(); err == nil {
		beside := filepath.Join(filepath.Dir(self), name)
		paths = append(paths, beside+"-"+arch, beside)
		if _, err := os.Stat(beside); err == nil {
			return paths
		}
	}
	if found, err := exec.LookPath(name); err == nil {
		paths = append(paths, found+"-"+arch, found)
	}
	return paths
}

// Programs returns the paths of Sable's own programs, which no sandbox may change.
func Programs() []string {
	self, _ := os.Executable()
	return append(candidates(runtime.GOARCH), self)
}

// Open returns the guest for a Go architecture: sable-guest-ARCH if there is
// one, and else sable-guest. It is a static Linux program for that architecture.
func Open(arch string) (*os.File, error) {
	failure := fault.Unavailablef("%s was not found; %s", name, remedy)
	if named := os.Getenv("SABLE_GUEST"); named != "" {
		failure = fault.Unavailablef("SABLE_GUEST names %q, which does not exist; correct or unset it", named)
	}
	for _, path := range candidates(arch) {
		path, _ = filepath.Abs(path)
		f, err := os.Open(path)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err == nil {
			if err = check(f, arch); err == nil {
				return f, nil
			}
			f.Close()
		}
		return nil, fault.Unavailablef("%s cannot be the guest: %v; %s", path, err, remedy)
	}
	return nil, failure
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
