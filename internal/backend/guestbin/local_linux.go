package guestbin

import (
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
)

// Program is the guest for this machine, held open.
type Program struct {
	Path  string
	file  *os.File
	found os.FileInfo // what was at Path
}

// local is kept for the life of the process, so that an upgrade on disk does
// not give a running host a guest of another version.
var local struct {
	sync.Mutex
	program *Program
	named   string // SABLE_GUEST when it was found
}

// Local returns the guest for this machine.
func Local() (*Program, error) {
	local.Lock()
	defer local.Unlock()
	if named := os.Getenv("SABLE_GUEST"); local.program == nil || named != local.named {
		f, err := Open(runtime.GOARCH)
		if err != nil {
			return nil, err
		}
		p := &Program{Path: f.Name(), file: f}
		p.found, _ = f.Stat() // shield reports a failure
		if err := p.shield(); err != nil {
			return nil, errdefs.Unavailablef("cannot copy %s into memory: %v; install it owned by root, with mode 755", p.Path, err)
		}
		local.program, local.named = p, named
	}
	return local.program, nil
}

// shield swaps the file for a sealed copy if the code, with this user's id,
// could change it through /proc/self/exe (CVE-2019-5736), or if a sandbox with
// an id of its own could not execute it.
func (p *Program) shield() error {
	info, err := p.file.Stat()
	if err != nil {
		return err
	}
	owner, me := int(info.Sys().(*syscall.Stat_t).Uid), os.Geteuid()
	if info.Mode().Perm()&0o027 == 0o005 && (owner != me || me == 0 && inFirstNamespace()) {
		return nil
	}
	defer p.file.Close()
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate(name, flags|unix.MFD_EXEC)
	if err != nil { // before Linux 6.3
		if fd, err = unix.MemfdCreate(name, flags); err != nil {
			return err
		}
	}
	copied := os.NewFile(uintptr(fd), name)
	for offset := int64(0); offset < info.Size(); {
		if n, err := unix.Sendfile(fd, int(p.file.Fd()), &offset, int(info.Size()-offset)); err != nil {
			return err
		} else if n == 0 {
			return io.ErrUnexpectedEOF
		}
	}
	p.file = copied
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SEAL|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_WRITE)
	return err
}

func inFirstNamespace() bool {
	const initialUserNamespace = 0xEFFFFFFD // the inode that the kernel fixes for it
	var st unix.Stat_t
	return unix.Stat("/proc/self/ns/user", &st) == nil && st.Ino == initialUserNamespace
}

// OnDisk describes the file at Path, or is nil if that is no longer the program.
func (p *Program) OnDisk() os.FileInfo {
	now, err := os.Stat(p.Path)
	if err != nil || !os.SameFile(now, p.found) || !now.ModTime().Equal(p.found.ModTime()) {
		return nil
	}
	return now
}

// Content reads the program.
func (p *Program) Content() (*io.SectionReader, error) {
	info, err := p.file.Stat()
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(p.file, 0, info.Size()), nil
}

// Command prepares a run of the guest, with nothing of this process's
// environment. The program itself is descriptor 3, and more may be appended.
// With one processor, a guest whose own system calls it supervises would deadlock.
func (p *Program) Command(args ...string) *exec.Cmd {
	return &exec.Cmd{
		Path: "/proc/self/fd/3", Args: append([]string{name}, args...),
		Env: []string{"GOMAXPROCS=2"}, Dir: "/", ExtraFiles: []*os.File{p.file},
	}
}
