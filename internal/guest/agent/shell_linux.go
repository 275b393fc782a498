package agent

import (
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
)

// maxShellState bounds what is kept of one shell. One that has loaded nvm and conda takes a twentieth of it.
const maxShellState = 4 << 20

// shellStates keeps, for each lasting shell, the script that its driver wrote after its latest whole cell. The shell
// that replaces it and each copy of it start with that script. The guest never looks inside one.
type shellStates struct {
	mu     sync.Mutex
	byName map[string][]byte // nil for a state that is too large
}

// makeStateFile gives a shell the file that it writes its state to, and returns the child's descriptor.
func (p *process) makeStateFile() (int, error) {
	fd, err := unix.MemfdCreate("shell", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, fmt.Errorf("making a file for the shell's state: %w", err)
	}
	p.state = os.NewFile(uintptr(fd), "")
	return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
}

// save takes the state from a shell that has ended a cell, and rewinds the file for the next one.
func (s *shellStates) save(name string, p *process) {
	var state []byte
	if size, err := p.state.Seek(0, io.SeekCurrent); err == nil && size <= maxShellState {
		state = make([]byte, size)
		if _, err := p.state.ReadAt(state, 0); err != nil {
			state = nil
		}
	}
	if state == nil {
		_ = p.state.Truncate(0) // only frees memory
	}
	_, _ = p.state.Seek(0, io.SeekStart) // cannot fail on this file
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName == nil {
		s.byName = map[string][]byte{}
	}
	s.byName[name] = state
}

func (s *shellStates) load(name string) (state []byte, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	state, known = s.byName[name]
	return state, known
}

func (s *shellStates) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byName, name)
}

// inheritShell has the Bash that a call is about to start take on the state of the call's shell, if that has any.
func (g *guest) inheritShell(call *protocol.Call) error {
	state, known := g.shells.load(call.Shell.Name)
	if known && state == nil && call.Cell == nil {
		return errdefs.Invalidf("the shell's variables and functions take more than %s, which is too much to copy; unset the large ones", bytesize.Format(maxShellState))
	}
	if state == nil {
		return nil
	}
	const name = ".shell"
	file := map[string][]byte{name: slices.Concat(state, call.Shell.Prelude)}
	if err := g.runtime.edit(func() error { return g.runtime.writeForCall(call, file) }); err != nil {
		return fmt.Errorf("storing the shell's state in the sandbox: %w", err)
	}
	// What the shell has unset must stay so. PATH finds Bash, and LANG is how it reads the state.
	call.Env = slices.DeleteFunc(call.Env, func(v protocol.Text) bool {
		return !strings.HasPrefix(string(v), "PATH=") && !strings.HasPrefix(string(v), "LANG=")
	})
	call.Env = append(call.Env, protocol.Text("BASH_ENV="+path.Join(g.config.Runtime, scriptDir(call), name)))
	return nil
}

// stopShell ends a shell and its commands. They get time to clean up, unless they have used up CPU time or disk.
func (g *guest) stopShell(p *process, reason protocol.Reason, spare []procInfo) {
	if reason == protocol.ReasonTimeout || reason == protocol.ReasonCancel {
		g.procs.endShell(p, spare)
	} else {
		g.procs.killTree(p, spare)
	}
}

// endShellCell keeps the state of a shell that has ended its cell. If the shell is gone, it reports whether the next one will have a state.
func (g *guest) endShellCell(c *call, p *process, marks *cellMarks, stopped bool) (restorable bool) {
	name := c.Shell.Name
	if marks.isDone() {
		g.shells.save(name, p)
	} else if !isClosed(marks.began) && !stopped {
		g.shells.forget(name) // it is what the shell died of
	}
	if p.hasExited() {
		p.state.Close()
	}
	state, _ := g.shells.load(name)
	return state != nil
}

// onlyShellsLeft reports whether each process of the code's is a lasting shell, which holds nothing open between its cells.
func (g *guest) onlyShellsLeft() bool {
	var shells []int
	for _, known := range g.interpreters.Range {
		if p := known.(*process); p.state != nil {
			shells = append(shells, p.pid)
		}
	}
	return len(shells) > 0 && !slices.ContainsFunc(g.procs.list(), func(info procInfo) bool { return !slices.Contains(shells, info.pid) })
}
