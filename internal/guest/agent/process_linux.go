package agent

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
)

// process is a command or an interpreter that the guest started.
type process struct {
	pid      int
	tag      uint64
	stdin    *os.File // nil if it reads /dev/null
	terminal bool
	slave    *os.File // held until it exits, so that closing its descriptors does not hang it up
	lineOpen bool     // the terminal has been sent part of a line
	reports  *os.File // nil without a driver
	state    *os.File // nil unless it is a lasting shell
	pumps    []*pump
	hadCell  bool // it is an interpreter, and has been given a cell
	// guestThreads is how many its RLIMIT_NPROC allows for, if it has one.
	guestThreads int

	exited chan struct{}
	status unix.WaitStatus // valid once exited is closed
	ended  time.Time

	// Of all its tree that the guest reaped. Guarded by procs.mu.
	reapedCPU time.Duration
	reapedRSS int64
	reaped    int
}

// makeDescriptors makes the process's descriptors. It returns the child's ends, which the
// caller closes even after an error.
func (p *process) makeDescriptors(call *protocol.Call) (theirs []int, err error) {
	if call.Terminal != nil {
		return p.makeTerminal(*call.Terminal)
	}
	var fd int
	if call.Stdin {
		p.stdin, fd, err = pipeTo()
	} else {
		fd, err = unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return nil, err
	}
	theirs = append(theirs, fd)
	for _, kind := range []protocol.Kind{protocol.KindStdout, protocol.KindStderr} {
		ours, fd, err := pipeFrom()
		if err != nil {
			return theirs, err
		}
		theirs, p.pumps = append(theirs, fd), append(p.pumps, &pump{file: ours, kind: kind})
	}
	if call.Driver {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return theirs, err
		}
		p.reports = pollable(pair[0])
		theirs, p.pumps = append(theirs, pair[1]), append(p.pumps, &pump{file: p.reports, kind: protocol.KindReport})
	}
	if call.Shell != nil && call.Cell != nil {
		if fd, err = p.makeStateFile(); err != nil {
			return theirs, err
		}
		theirs = append(theirs, fd)
	}
	return theirs, nil
}

func (p *process) makeTerminal(size protocol.Size) ([]int, error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags, 0)
	if err != nil {
		return nil, fmt.Errorf("opening a terminal: %w", err)
	}
	p.stdin, p.terminal = pollable(master), true
	p.pumps = []*pump{{file: p.stdin, kind: protocol.KindStdout}}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), p.resize(size)); err != nil {
		return nil, fmt.Errorf("setting up a terminal: %w", err)
	}
	fd, err := unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
	if err != nil {
		return nil, fmt.Errorf("opening a terminal: %w", err)
	}
	held, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		p.slave = os.NewFile(uintptr(held), "")
	}
	return []int{fd, fd, fd}, err
}

func (p *process) resize(size protocol.Size) error {
	return fdpass.Use(p.stdin, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
}

// endInput gives the process end-of-file.
func (p *process) endInput() {
	if p.terminal {
		const ctrlD = 4
		if p.lineOpen { // the first only delivers the line
			_, _ = p.stdin.Write([]byte{ctrlD})
		}
		_, _ = p.stdin.Write([]byte{ctrlD})
	} else if p.stdin != nil {
		p.stdin.Close()
	}
}

func (p *process) closeAll() {
	p.slave.Close() // each may be nil, which is harmless
	p.state.Close()
	p.stdin.Close()
	for _, pump := range p.pumps {
		pump.file.Close()
	}
}

// attach sends the process's output to sink from now on.
func (p *process) attach(sink func(protocol.Kind, []byte)) {
	for _, pump := range p.pumps {
		pump.attach(sink)
	}
}

// drain delivers what has been written so far, and reports whether that is all there will be.
func (p *process) drain() (ended bool) {
	ended = true
	for _, pump := range p.pumps {
		pump.drain()
		ended = ended && pump.ended.Load()
	}
	return ended
}

// awaitOutput gives the helpers of a process that has exited a moment to pass on
// its output, as tee does for a script that began with exec > >(tee log).
func (p *process) awaitOutput() {
	const steps, step = 10, 5 * time.Millisecond
	open := func(pump *pump) bool { return pump.kind != protocol.KindReport && !pump.ended.Load() }
	p.drain()
	for n := 0; n < steps && slices.ContainsFunc(p.pumps, open); n++ {
		time.Sleep(step)
	}
}

func (p *process) hasExited() bool { return isClosed(p.exited) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// exit describes the end of a process that has exited.
func (p *process) exit() protocol.Exit {
	if !p.status.Signaled() {
		return protocol.Exit{Code: p.status.ExitStatus()}
	}
	signal := p.status.Signal()
	name := unix.SignalName(signal)
	if name == "" {
		name = "SIG" + strconv.Itoa(int(signal))
	}
	return protocol.Exit{Code: 128 + int(signal), Signal: name}
}

// pipeFrom makes a pipe that a child writes, and pipeTo one that it reads.
func pipeFrom() (*os.File, int, error) { return pipe(0) }
func pipeTo() (*os.File, int, error)   { return pipe(1) }

func pipe(ours int) (*os.File, int, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, 0, fmt.Errorf("making a pipe: %w", err)
	}
	return pollable(ends[ours]), ends[1-ours], nil
}

// pollable wraps fd so that waiting for it takes no thread.
func pollable(fd int) *os.File {
	_ = unix.SetNonblock(fd, true) // cannot fail on an open descriptor
	return os.NewFile(uintptr(fd), "")
}
