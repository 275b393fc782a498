package namespaces

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/seccomp"
)

// makeLinksForGofer serves releases from before March 2023, whose gofer makes a hard link of a descriptor. Before
// Linux 6.10 only the host's root may do that, and dpkg needs such links. So this process makes each, by way of /proc.
// It must run on the thread that starts runsc.
func makeLinksForGofer() {
	rules := []seccomp.Rule{{Call: unix.SYS_LINKAT, Errno: seccomp.Ask, When: []seccomp.Cond{seccomp.Is(4, unix.AT_EMPTY_PATH)}}}
	listener, err := seccomp.Listen(rules, seccomp.Interruptible)
	if err != nil { // there is a listener above this process already
		return
	}
	go seccomp.Observe(listener, func(call seccomp.Held) (hurry bool) {
		errno, _ := errors.AsType[unix.Errno](link(call))
		call.Return(0, errno)
		return false
	})
}

// link reaches only what the caller has open.
func link(call seccomp.Held) error {
	var text [unix.NAME_MAX + 1]byte
	name, _, ended := strings.Cut(string(text[:seccomp.Load(call, call.Args[3], &text, len(text))]), "\x00")
	if !ended || strings.Contains(name, "/") {
		return unix.EINVAL
	}
	descriptor := func(arg int) string { return fmt.Sprintf("/proc/%d/fd/%d", call.Thread, int32(call.Args[arg])) }
	from, to := descriptor(0), descriptor(2)+"/"+name
	err := unix.Linkat(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.AT_SYMLINK_FOLLOW)
	// A signal has the gofer ask again. gVisor's kernel has made sure that the name was free.
	var file, there unix.Stat_t
	if errors.Is(err, unix.EEXIST) && unix.Stat(from, &file) == nil && unix.Lstat(to, &there) == nil && file.Dev == there.Dev && file.Ino == there.Ino {
		return nil
	}
	return err
}
