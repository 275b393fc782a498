package agent

import (
	"fmt"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sable/sable/internal/protocol"
)

// handle carries out the one operation that a stream is for.
func (g *guest) handle(stream *yamux.Stream, ended chan<- error) {
	defer stream.Close()
	conn := protocol.NewConn(stream, protocol.MaxHostFrame)
	var request protocol.Request
	if err := conn.Expect(protocol.KindRequest, &request); err != nil {
		return
	}
	if g.ready.Load() == (request.Op == protocol.OpHello) { // hello comes first, and once
		_ = conn.Answer(nil, protocol.ErrProtocol)
		return
	}
	if request.Op == protocol.OpRemove || request.Op == protocol.OpMove {
		g.takeStandby(nil) // it may hold what goes. Only the guest's own ids can end it
	}
	ids, err := g.idsFor(&request)
	if err != nil {
		_ = conn.Answer(nil, err)
		return
	}
	withoutSlot, turn := conn, &turn{ids: ids}
	switch request.Op {
	case protocol.OpRead, protocol.OpWrite, protocol.OpList, protocol.OpRemove,
		protocol.OpStat, protocol.OpWalk, protocol.OpMkdir, protocol.OpMove, protocol.OpWatch, protocol.OpUsage:
		turn.slots, conn = g.fileSlots, turn.conn(stream)
	}
	defer turn.leave()
	if err = turn.take(); err != nil {
		_ = withoutSlot.Answer(nil, err)
		return
	}

	var answer any
	switch path := string(request.Path); request.Op {
	case protocol.OpHello:
		if answer, err = g.hello(request.Config); err == nil {
			go func() { ended <- g.awaitSilence() }()
		}
	case protocol.OpFill:
		err = g.fill(conn)
	case protocol.OpStandby:
		answer, err = g.standBy(request.Call)
	case protocol.OpIdentify:
		answer, err = identify(request.Call)
	case protocol.OpAccount:
		answer, err = g.accountOf(request.User)
	case protocol.OpWrappers:
		err = g.runtime.writeWrappers(request.Wrappers)
	case protocol.OpCall:
		answer, err = g.call(conn, request.Call)
	case protocol.OpEarlier:
		g.earlier.serve(conn)
		return
	case protocol.OpStop, protocol.OpSignal, protocol.OpResize:
		err = g.control(&request)
	case protocol.OpRead:
		go func() { // the host hangs up when it wants no more
			_, _, _ = withoutSlot.Recv()
			_ = stream.SetWriteDeadline(time.Unix(1, 0))
		}()
		if err = readFile(conn, path); err == nil {
			return
		}
	case protocol.OpWrite:
		g.tracker.touch()
		err = writeFile(conn, &request, g.config.Disk)
		g.tracker.touch()
	case protocol.OpList:
		answer, err = listFiles(conn, path)
	case protocol.OpRemove:
		err = removeFile(path)
		g.tracker.touch()
	case protocol.OpStat:
		answer, err = statFile(path, g.owners())
	case protocol.OpWalk:
		answer, err = walkFiles(conn, path, request.Depth, g.owners())
	case protocol.OpMkdir:
		err = makeDir(path)
		g.tracker.touch()
	case protocol.OpMove:
		err = moveFile(path, string(request.To))
		g.tracker.touch()
	case protocol.OpWatch:
		g.watches.Add(1)
		err = watchFiles(conn, stream, turn, path, request.Depth, g.owners())
		g.watches.Add(-1)
	case protocol.OpReplay:
		answer = g.replay(request.Entries)
	case protocol.OpTrack:
		err = g.track(path)
	case protocol.OpPause:
		err = g.freezer.freeze(g.procs)
	case protocol.OpResume:
		g.freezer.thaw(g.procs)
	case protocol.OpUsage:
		answer = g.watchdog.usage()
	case protocol.OpRetire:
		g.retire(request.Interpreter)
	case protocol.OpDial:
		if err = dial(conn, protocol.HalfCloser{Stream: stream}, request.Port); err == nil {
			return
		}
	case protocol.OpDialled:
		if g.relay != nil {
			g.relay.Dialled(request.Address)
		}
	case protocol.OpRules:
		err = g.setRules(request.Relay)
	case protocol.OpPush:
		answer, err = g.copies.receive(conn, g.watchdog.disk.credit)
		g.tracker.touch()
	case protocol.OpChanges:
		answer = g.copies.changes(conn)
	case protocol.OpFetch:
		err = fetch(conn, request.Entries)
	case protocol.OpCommit:
		if err = g.commit(conn); err == nil {
			return
		}
	case protocol.OpFinish:
		g.procs.killAll()
		g.earlier.finish()
		answer = g.tracker.finish(conn)
		if root := g.config.Root; root != nil && root.Exact && g.options.EndOfStep != nil {
			err = g.options.EndOfStep()
		}
	default:
		err = fmt.Errorf("%w: unknown operation %q", protocol.ErrProtocol, request.Op)
	}
	_ = conn.Answer(answer, err) // if this fails, the host has gone
}
