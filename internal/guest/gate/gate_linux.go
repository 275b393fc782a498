package gate

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/workspace/gatemsg"
	"github.com/sable/sable/internal/workspace/substitute"
)

// The bounds on the gate's memory, in bytes.
var (
	maxNodeBytes   = 256 << 20 // for the entries that the kernel knows
	maxChangeBytes = 256 << 20 // for the changes of one step
)

// maxBytes is the kernel's bound on all of it, at which the gate ends and its sandbox is lost.
const maxBytes = 2 << 30

// gate is what a sandbox's folders share.
type gate struct {
	gatemsg.Setup
	folders      []*folder
	layers, undo *os.Root
	uid, gid     int // its own
	notices      notices

	// mu guards all the rest, and the folders. Requests take turns.
	mu          sync.Mutex
	substitutes *substitute.Source
	step        *step
	grown       int64 // since the latest call began
	nodeBytes   int
	files       openFiles
	watcher     watcher
	replays     replays
	idle        *time.Timer // nil unless a tidy is due
	busy        bool        // there has been a request since the last
	ended       bool
}

// Serve runs a gate until the host hangs up. The caller must be locked to its thread.
func Serve(control *os.File) error {
	conn := protocol.NewConn(control, protocol.MaxHostFrame)
	g := &gate{}
	if err := conn.Expect(protocol.KindRequest, &g.Setup); err != nil {
		return err
	}
	mounts, err := g.start()
	if err := errors.Join(conn.Answer(nil, err), err); err != nil {
		return err
	}
	for _, mount := range mounts {
		if err := errors.Join(fdpass.Send(control, []byte{0}, mount), unix.Close(mount)); err != nil {
			return err
		}
	}
	// A thread that is blocked in a notice cannot be killed, and would keep the file systems from ending.
	defer g.notices.stop()
	for {
		var next gatemsg.Step
		if err := conn.Expect(protocol.KindRequest, &next); err != nil {
			// Sable may have been killed. The journal must still say how the code left things.
			_, stepErr := g.nextStep(gatemsg.Step{Last: true}, func(protocol.Entry) {})
			if errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) {
				err = nil
			}
			return errors.Join(err, stepErr)
		}
		if next.Owner != nil {
			g.showOwnerAs(next.Owner)
			if err := conn.Answer(gatemsg.Stepped{}, nil); err != nil {
				return err
			}
			continue
		}
		out := protocol.NewBatcher(conn)
		stepped, err := g.nextStep(next, out.Add)
		stepped.Truncated = out.Close().Truncated || stepped.Truncated
		if answerErr := conn.Answer(stepped, err); next.Last || err != nil {
			return errors.Join(err, answerErr)
		}
	}
}

// start mounts the folders, confines the process, and only then begins to read requests.
func (g *gate) start() (mounts []int, err error) {
	if g.Version != protocol.Version {
		return nil, protocol.ErrVersion
	}
	unix.Umask(0) // the kernel has applied the code's
	debug.SetMemoryLimit(maxBytes / 2)
	_ = unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: maxBytes, Max: maxBytes}) // fails only under a lower one
	if g.layers, err = rootOf(g.Layers); err != nil {
		return nil, err
	}
	if g.undo, err = rootOf(g.Undo); err != nil {
		return nil, err
	}
	g.step = g.newStep(nil) // what the guest makes as it starts, such as mount points, is nobody's change
	g.watcher.open()
	var sources []substitute.Folder
	for _, config := range g.Folders {
		f, err := g.addFolder(config)
		if err != nil {
			return nil, fmt.Errorf("opening %s: %w", config.Rules.Host, err)
		}
		mount, err := f.mount()
		if err != nil {
			return nil, err
		}
		mounts, sources = append(mounts, mount), append(sources, substitute.Folder{Host: string(config.Rules.Host), Root: f.root})
	}
	g.substitutes = substitute.New(sources)
	if err := g.confine(); err != nil {
		return nil, fmt.Errorf("confining the gate: %w", err)
	}
	g.uid, g.gid = os.Geteuid(), os.Getegid()
	g.notices.start()
	for _, f := range g.folders {
		go f.serve()
	}
	go g.watch()
	return mounts, nil
}

// rootOf returns nil for no descriptor.
func rootOf(fd int) (*os.Root, error) {
	if fd == 0 {
		return nil, nil
	}
	return os.OpenRoot(procPath(fd))
}

// tidySoon has tidy run a moment from now.
func (g *gate) tidySoon() {
	g.busy = true
	if g.idle == nil {
		g.idle = time.AfterFunc(25*time.Millisecond, func() {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.idle = nil
			g.tidy()
		})
	}
}

// tidy does what the gate would do when a file is closed, if it were told of that. Some of it waits until the burst of requests is over.
func (g *gate) tidy() {
	g.files.closeWriters()
	dropLastDir()
	if g.busy {
		g.tidySoon()
		g.busy = false
		return
	}
	g.step.checkpoint()
	for _, f := range g.folders {
		f.relistRead()
	}
}
