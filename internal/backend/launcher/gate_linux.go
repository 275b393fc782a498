package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher/hostuser"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/setup"
	"github.com/sable/sable/internal/workspace/gatemsg"
	"github.com/sable/sable/internal/workspace/journal"
)

// gate is the host's side of package guest/gate.
type gate struct {
	cmd              *exec.Cmd
	control, replays *os.File
	conn             *protocol.Conn
	log              *headtail.Buffer
	devices          sync.Map // its keys are the kernel's numbers for its file systems
	user             *hostuser.User
	wait             func() error
	closed           atomic.Bool
}

// startGate starts the sandbox's gate, and returns the guest's source for each of served.
// taken holds the guest paths of all the sandbox's mounts.
func (in *Instance) startGate(ctx context.Context, served []mounts.Mount, taken []string) (sources []setup.Source, err error) {
	g := &gate{cmd: in.Guest.Command(gatemsg.Mode), log: headtail.New(4 << 10), user: in.User}
	defer func() { closeAll(g.cmd.ExtraFiles[1:]) }()
	config, err := in.describeGate(g, served, taken)
	if err != nil {
		g.replays.Close()
		return nil, err
	}
	if err := g.start(ctx, in, config); err != nil {
		g.Close()
		return nil, errdefs.Classf(backend.ErrNoGate, "%w", errdefs.Unavailablef("cannot start the gate for host folders: %w", err))
	}
	in.Details.Gate = g
	for _, m := range served {
		_, mount, err := fdpass.Receive(g.control)
		if err != nil || len(mount) != 1 {
			return nil, errdefs.Unavailablef("the gate for host folders gave no mount: %v; raise `ulimit -n`", err)
		}
		sent := os.NewFile(uintptr(mount[0]), "gate")
		if !config.GuestMounts {
			g.noteDevice(mount[0])
			sources = append(sources, setup.Source{FD: in.Pass(sent)})
			continue
		}
		ours, theirs, err := fdpass.Pair(unix.SOCK_SEQPACKET)
		if err != nil {
			return nil, errors.Join(err, sent.Close())
		}
		go g.relayDevice(ours, sent)
		source := setup.Source{FD: in.Pass(theirs), GateRoot: unix.S_IFREG}
		if m.Dir {
			source.GateRoot = unix.S_IFDIR
		}
		sources = append(sources, source)
	}
	return sources, nil
}

func (g *gate) noteDevice(mount int) {
	var st unix.Statx_t
	if unix.Statx(mount, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st) == nil {
		g.devices.Store(st.Dev_minor, true)
	}
}

// relayDevice passes the device of a file system that the guest mounts on to the gate. If that fails, so does the guest's use of it.
func (g *gate) relayDevice(guest, gate *os.File) {
	defer closeAll([]*os.File{guest, gate})
	_, fds, err := fdpass.Receive(guest)
	defer fdpass.Close(fds)
	if err == nil && len(fds) == 2 {
		g.noteDevice(fds[1])
		_ = fdpass.Send(gate, []byte{0}, fds[0])
	}
}

// shownAs returns the ids by which the gate's file systems know a user of the sandbox.
func (g *gate) shownAs(uid, gid int) *gatemsg.Owner {
	switch u := g.user; {
	case u.IDs == 1:
		return &gatemsg.Owner{UID: u.UID, GID: u.GID}
	case u.Own:
		return &gatemsg.Owner{UID: u.UID + uid, GID: u.GID + gid}
	}
	return &gatemsg.Owner{UID: uid, GID: gid}
}

// pass hands f over for the gate to inherit, and returns its number there.
func (g *gate) pass(f *os.File) int {
	g.cmd.ExtraFiles = append(g.cmd.ExtraFiles, f)
	return setup.FirstFD + len(g.cmd.ExtraFiles) - 2
}

func (g *gate) passFolder(dir string) (int, error) {
	if dir == "" {
		return 0, nil
	}
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return 0, errdefs.Invalidf("cannot mount a folder: %v; check its permissions", err)
	}
	return g.pass(f), nil
}

func (in *Instance) describeGate(g *gate, served []mounts.Mount, taken []string) (*gatemsg.Setup, error) {
	plan, options := in.Plan, cmp.Or(in.Plan.Gate, &backend.GateOptions{})
	config := &gatemsg.Setup{Version: protocol.Version, Root: in.User.Own, Disk: plan.Disk, UndoSize: options.UndoSize}
	config.WritableRoot, config.GuestMounts = plan.WritableRoot, in.User.Subordinate != nil
	owner := g.shownAs(protocol.UID, protocol.UID)
	config.UID, config.GID = owner.UID, owner.GID
	config.Journal = journal.Header{Sandbox: plan.ID, Tenant: plan.Tenant}
	for _, m := range served {
		folder, err := g.describeFolder(&m, taken)
		if err != nil {
			return nil, err
		}
		folder.Review = options.Review && (m.Rules.Guest == protocol.Workspace || m.Rules.Worktree != "")
		config.Folders = append(config.Folders, folder)
		if m.Writable && !m.Own {
			config.Journal.Folders = append(config.Journal.Folders, journal.Folder{Host: m.Rules.Host, Guest: m.Rules.Guest, File: !m.Dir})
		}
	}
	var theirs *os.File
	var err, undoErr error
	if g.replays, theirs, err = fdpass.Pair(unix.SOCK_STREAM); err != nil {
		return nil, err
	}
	config.Replays = g.pass(theirs)
	config.Layers, err = g.passFolder(options.Layers)
	config.Undo, undoErr = g.passFolder(options.Undo)
	return config, errors.Join(err, undoErr)
}

// describeFolder opens a mount's folder, and makes sure that it is the one that was checked (CVE-2021-30465).
func (g *gate) describeFolder(m *mounts.Mount, taken []string) (folder gatemsg.Folder, err error) {
	folder = gatemsg.Folder{Rules: m.Rules, UID: m.ID.UID, GID: m.ID.GID, Writable: m.Writable, Own: m.Own}
	folder.Rules.Guest = cmp.Or(folder.Rules.Guest, protocol.Text(m.Guest))
	folder.Rules.Plain = m.Rules.Plain || m.Own || !m.Dir
	dir := m.Host
	if !m.Dir {
		dir, folder.File = filepath.Dir(m.Host), protocol.Text(filepath.Base(m.Host))
	}
	if folder.FD, err = g.passFolder(dir); err != nil {
		return folder, err
	}
	var st unix.Stat_t
	opened := g.cmd.ExtraFiles[len(g.cmd.ExtraFiles)-1]
	if unix.Fstatat(int(opened.Fd()), string(folder.File), &st, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW) != nil || st.Dev != m.ID.Dev || st.Ino != m.ID.Ino {
		return folder, errdefs.Invalidf("%s was replaced while the sandbox started; try again", m.Host)
	}
	for _, other := range taken {
		for _, own := range []string{m.Guest, m.Alias} {
			if rel, beneath := strings.CutPrefix(other, own+"/"); beneath && own != "" && !slices.Contains(folder.Covered, protocol.Text(rel)) {
				folder.Covered = append(folder.Covered, protocol.Text(rel))
			}
		}
	}
	return folder, nil
}

func (g *gate) start(ctx context.Context, in *Instance, config *gatemsg.Setup) error {
	control, theirs, err := fdpass.Pair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	g.control, g.conn = control, protocol.NewConn(control, protocol.MaxGuestFrame)
	g.cmd.Stdin, g.cmd.Stderr = theirs, g.log
	g.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if !in.User.Own { // an ordinary user may mount only in namespaces of their own
		g.cmd.SysProcAttr = setup.Attributes(in.User.UID, in.User.UID, in.User.GID, false, []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_DAC_OVERRIDE})
		g.cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS
		g.cmd.SysProcAttr.GidMappings[0].ContainerID, g.cmd.SysProcAttr.Credential = in.User.GID, nil
	}
	// When threads share a table of descriptors, the kernel waits for RCU each time that it doubles. A high one makes it start large.
	passed := g.cmd.ExtraFiles
	g.cmd.ExtraFiles = append(slices.Concat(passed, make([]*os.File, max(512-len(passed), 0))), theirs)
	err = startDrowsy(g.cmd)
	g.cmd.ExtraFiles = passed
	theirs.Close()
	if err != nil {
		return err
	}
	g.wait = sync.OnceValue(g.cmd.Wait)
	go g.wait() //nolint:errcheck // ended asks again
	_ = control.SetDeadline(time.Now().Add(setUpTimeout))
	return errors.Join(backend.Ask(ctx, control, config, nil), control.SetDeadline(time.Time{}))
}

// startDrowsy starts a process whose timers may fire late. Go's runtime would else wake every 20 µs, and take the processor from the code.
func startDrowsy(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(time.Millisecond), 0, 0, 0) // it only saves time
	defer unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0)                       //nolint:errcheck // back to the default
	return cmd.Start()
}

// stepTimeout bounds the gate's silence in a step, in which it may hash much or check a large pack.
const stepTimeout = 30 * time.Minute

func (g *gate) Step(next gatemsg.Step, each func([]protocol.Entry) error) (stepped gatemsg.Stepped, err error) {
	if next.Owner != nil {
		next.Owner = g.shownAs(next.Owner.UID, next.Owner.GID)
	}
	var eachErr error
	for err = g.conn.SendJSON(protocol.KindRequest, next); err == nil; {
		_ = g.control.SetDeadline(time.Now().Add(stepTimeout))
		kind, payload, recvErr := g.conn.Recv()
		var batch []protocol.Entry
		switch {
		case recvErr != nil:
			err = recvErr
		case kind == protocol.KindOK:
			_ = g.control.SetDeadline(time.Time{})
			return stepped, errors.Join(eachErr, protocol.Decode(payload, &stepped))
		case eachErr == nil:
			if err = protocol.Decode(payload, &batch); err == nil {
				eachErr = each(batch)
			}
		}
	}
	return stepped, g.ended(err)
}

func (g *gate) ServeReplays(replay func([]protocol.Entry) (bool, error)) error {
	conn := protocol.NewConn(g.replays, protocol.MaxHostFrame)
	for {
		var request gatemsg.Replay
		if err := conn.Expect(protocol.KindRequest, &request); err != nil {
			return g.ended(err)
		}
		_ = conn.Answer(replay(request.Entries)) // if this fails, so does the next read
	}
}

// ended says why the gate no longer answers. A thread of a killed gate may be stuck in the kernel, behind a
// request that it will never answer, until the file system is aborted.
func (g *gate) ended(cause error) error {
	if g.closed.Load() {
		return cause
	}
	g.control.Close()
	abort := time.AfterFunc(time.Second, func() {
		_ = g.cmd.Process.Kill() // it may have ended
		for device := range g.devices.Range {
			_ = os.WriteFile(fmt.Sprintf("/sys/fs/fuse/connections/%d/abort", device), []byte("1"), 0) // not every system mounts that
		}
	})
	defer abort.Stop()
	if err := g.wait(); err != nil {
		cause = err
	}
	log, _, _ := g.log.Bytes()
	return fmt.Errorf("the gate that serves its host folders failed: %w %s", cause, termsafe.LastLine(string(log), 300))
}

// Close lets the gate end. It does not wait, since the kernel takes a while over the gate's watches.
func (g *gate) Close() {
	g.closed.Store(true)
	g.control.Close()
	g.replays.Close()
}
