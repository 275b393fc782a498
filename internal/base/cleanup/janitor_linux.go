package cleanup

import (
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// janitorDelay spares short runs the cost of a janitor. If the owner is killed
// before it starts, the next Sable to start sweeps instead.
const janitorDelay = 100 * time.Millisecond

// janitors holds one janitor for each record folder that is in use.
var janitors = struct {
	sync.Mutex
	byDir map[string]*janitor
}{byDir: map[string]*janitor{}}

type janitor struct {
	users int
	cmd   *exec.Cmd
}

// guard keeps a process alive that sweeps dir as soon as this one dies. Call
// the result when the record is released.
func guard(dir string, guest func(...string) *exec.Cmd) (done func()) {
	janitors.Lock()
	defer janitors.Unlock()
	j := janitors.byDir[dir]
	if j == nil {
		j = &janitor{}
		janitors.byDir[dir] = j
		time.AfterFunc(janitorDelay, func() { j.start(guest("sweep", dir)) })
	}
	j.users++
	return func() {
		janitors.Lock()
		defer janitors.Unlock()
		j.users--
		if j.users > 0 {
			return
		}
		delete(janitors.byDir, dir)
		if j.cmd != nil {
			_ = j.cmd.Process.Kill()
			_ = j.cmd.Wait()
		}
	}
}

func (j *janitor) start(cmd *exec.Cmd) {
	janitors.Lock()
	defer janitors.Unlock()
	if j.users == 0 {
		return
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if _, err := cmd.StdinPipe(); err == nil && cmd.Start() == nil {
		j.cmd = cmd
	}
}

// Janitor is the body of the process that Guard starts.
func Janitor(dir string) {
	_, _ = io.Copy(io.Discard, os.Stdin)
	// A dying process closes its descriptors in no fixed order, so its locks
	// may outlast the pipe for a moment.
	time.Sleep(20 * time.Millisecond)
	sweep(dir)
}
