package guest

import (
	"fmt"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sable/sable/internal/wire"
)

// handle carries out the one operation that a stream is for.
func (g *guest) handle(stream *yamux.Stream, ended chan<- error) {
	defer stream.Close()
	conn := wire.NewConn(stream, wire.MaxHostFrame)
	var request wire.Request
	if err := conn.Expect(wire.KindRequest, &request); err != nil {
		return
	}
	if g.ready.Load() == (request.Op == wire.OpHello) { // hello comes first, and once
		_ = conn.Answer(nil, wire.ErrProtocol)
		return
	}
	noTurn := conn
	switch request.Op {
	case wire.OpRead, wire.OpWrite, wire.OpList, wire.OpRemove,
		wire.OpStat, wire.OpWalk, wire.OpMkdir, wire.OpMove, wire.OpWatch, wire.OpUsage:
		g.turns.take()
		defer g.turns.give()
		conn = g.turns.conn(stream)
	}
	var answer any
	var err error
	switch path := string(request.Path); request.Op {
	case wire.OpHello:
		if answer, err = g.hello(request.Config); err == nil {
			go func() { ended <- g.awaitSilence() }()
		}
	case wire.OpStandby:
		answer, err = g.standBy(request.Call)
	case wire.OpIdentify:
		answer, err = identify(request.Call)
	case wire.OpCall:
		answer, err = g.call(conn, request.Call)
	case wire.OpStop, wire.OpSignal, wire.OpResize:
		err = g.control(&request)
	case wire.OpRead:
		go func() { // the host hangs up when it wants no more
			_, _, _ = noTurn.Recv()
			_ = stream.SetWriteDeadline(time.Unix(1, 0))
		}()
		if err = readFile(conn, path); err == nil {
			return
		}
	case wire.OpWrite:
		g.tracker.touch()
		err = writeFile(conn, path, request.Mode, request.Attributes, g.config.Disk)
		g.tracker.touch()
	case wire.OpList:
		answer, err = listFiles(conn, path)
	case wire.OpRemove:
		g.takeStandby(nil) // it may hold what is removed
		err = removeFile(path)
		g.tracker.touch()
	case wire.OpStat:
		answer, err = statFile(path)
	case wire.OpWalk:
		answer, err = walkFiles(conn, path, request.Depth)
	case wire.OpMkdir:
		err = makeDir(path)
		g.tracker.touch()
	case wire.OpMove:
		g.takeStandby(nil) // it may hold what is moved
		err = moveFile(path, string(request.To))
		g.tracker.touch()
	case wire.OpWatch:
		err = watchFiles(conn, stream, g.turns, path, request.Depth)
	case wire.OpTrack:
		err = g.tracker.add(path)
	case wire.OpPause:
		err = g.freezer.freeze(g.procs)
	case wire.OpResume:
		g.freezer.thaw(g.procs)
	case wire.OpUsage:
		answer = g.monitor.usage()
	case wire.OpRetire:
		g.retire(request.Interpreter)
	case wire.OpDial:
		if err = dial(conn, wire.HalfCloser{Stream: stream}, request.Port); err == nil {
			return
		}
	case wire.OpPush:
		answer, err = g.copies.receive(conn)
		g.tracker.touch()
	case wire.OpChanges:
		answer = g.copies.changes(conn)
	case wire.OpFetch:
		err = fetch(conn, request.Entries)
	case wire.OpFinish:
		g.procs.killAll()
		answer = g.tracker.finish(conn)
	default:
		err = fmt.Errorf("%w: unknown operation %q", wire.ErrProtocol, request.Op)
	}
	_ = conn.Answer(answer, err) // if this fails, the host has gone
}
