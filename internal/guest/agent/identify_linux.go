package agent

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// identify tells which program a call would run, on which system, without running it.
func identify(call *protocol.Call) (protocol.Program, error) {
	if call == nil || len(call.Argv) != 1 {
		return protocol.Program{}, protocol.ErrProtocol
	}
	found, err := lookPath(string(call.Argv[0]), protocol.Strings(call.Env), unix.AT_FDCWD)
	file := found
	if err == nil {
		file, err = filepath.EvalSymlinks(found)
	}
	var st unix.Stat_t
	if err != nil || unix.Stat(file, &st) != nil {
		return protocol.Program{}, nil //nolint:nilerr // having none is an answer
	}
	stamp := sha256.New()
	fmt.Fprintf(stamp, "%s %q %q %d %d\n", runtime.GOARCH, found, file, st.Size, st.Mtim.Sec)
	if fd, err := openResolved("/etc/os-release", unix.O_RDONLY); err == nil {
		release := os.NewFile(uintptr(fd), "os-release")
		defer release.Close()
		_, _ = io.CopyN(stamp, release, 16<<10)
	}
	return protocol.Program{Path: protocol.Text(found), File: protocol.Text(file), Stamp: fmt.Sprintf("%x", stamp.Sum(nil))}, nil
}
