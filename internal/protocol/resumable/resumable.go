// Package resumable makes one reliable byte stream of a vendor's channel to a remote process. Such a channel starts with
// whatever a shell prints, and loses what is sent while it is being connected again.
//
// Each side keeps what it has sent until the other has read it. The far side is
// hostile: it can make this one hold no more than a window in each direction.
package resumable

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"time"
)

const (
	window = 1 << 20
	// maxBatch bounds one write to the channel.
	maxBatch = 256 << 10
)

// ErrBroken means that the far side did not keep to the protocol.
var ErrBroken = errors.New("the far side broke the protocol of its stream")

// Line is one end of the stream. It is safe for concurrent use.
type Line struct {
	remote bool

	mu      sync.Mutex
	changed sync.Cond
	err     error

	out         bytes.Buffer // from acked on
	acked, sent uint64
	trailer     []byte // not nil once this side has ended its stream
	trailerSent bool   // the trailer has been sent

	in            bytes.Buffer // from read on
	read, lastAck uint64       // lastAck is the last acknowledgement
	peerTrailer   []byte       // the far side's trailer; not nil once its stream has ended

	heard    uint64 // frames so far
	frameDue bool   // a frame is due, even with nothing in it
	resend   bool   // the next frame has flagResend
	askedAt  time.Time
}

// Host returns the end that sends nothing until it has heard the other, since
// until then a shell may be reading.
func Host() *Line { return newLine(false) }

// Remote returns the end that announces itself.
func Remote() *Line { return newLine(true) }

func newLine(remote bool) *Line {
	l := &Line{remote: remote}
	l.changed.L = &l.mu
	return l
}

func (l *Line) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.in.Len() == 0 {
		if l.peerTrailer != nil {
			return 0, io.EOF
		} else if l.err != nil {
			return 0, l.err
		}
		l.changed.Wait()
	}
	n, _ := l.in.Read(p)
	l.read += uint64(n)
	if l.read-l.lastAck >= window/4 {
		l.frameDue = true
		l.changed.Broadcast()
	}
	return n, nil
}

func (l *Line) Write(p []byte) (written int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for written < len(p) {
		switch room := window - l.out.Len(); {
		case l.err != nil:
			return written, l.err
		case l.peerTrailer != nil || l.trailer != nil:
			return written, io.ErrClosedPipe
		case room == 0:
			l.changed.Wait()
		default:
			n, _ := l.out.Write(p[written:min(written+room, len(p))])
			written += n
			l.changed.Broadcast()
		}
	}
	return written, nil
}

// End closes this side's stream after what has been written, and sends a short trailer after it.
func (l *Line) End(trailer []byte) {
	l.update(func() { l.trailer = append([]byte{}, trailer[:min(len(trailer), maxPayload)]...) })
}

// Trailer returns what the far side gave to End, or nil.
func (l *Line) Trailer() (trailer []byte) {
	l.update(func() { trailer = l.peerTrailer })
	return trailer
}

// Heard counts the frames that have come.
func (l *Line) Heard() (frames uint64) {
	l.update(func() { frames = l.heard })
	return frames
}

// Fail has reads, writes and Carry return err. The first cause counts.
func (l *Line) Fail(err error) {
	l.update(func() {
		if l.err == nil {
			l.err = err
		}
	})
}

// Close fails the line at once, without telling the far side.
func (l *Line) Close() error {
	l.Fail(io.ErrClosedPipe)
	return nil
}

func (l *Line) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.changed.Broadcast()
}

// take applies a frame that has come.
func (l *Line) take(f *frame) {
	if l.err != nil {
		return
	}
	l.heard++
	if f.ack > l.acked {
		if f.ack-l.acked > uint64(l.out.Len()) {
			l.err = ErrBroken
			return
		}
		l.out.Next(int(f.ack - l.acked))
		l.acked, l.sent = f.ack, max(l.sent, f.ack)
	}
	if f.flags&flagResend != 0 {
		l.sent, l.trailerSent, l.frameDue = l.acked, false, true
	}
	switch received := l.read + uint64(l.in.Len()); {
	case f.offset > received:
		// Ask at most once a second, since the frames that were in flight at the last request come after the gap too.
		if time.Since(l.askedAt) > time.Second {
			l.requestResend()
		}
	case f.flags&flagLast != 0:
		l.peerTrailer = append([]byte{}, f.payload...)
	case received-f.offset < uint64(len(f.payload)):
		l.in.Write(f.payload[received-f.offset:])
		if l.in.Len() > window {
			l.err = ErrBroken
		}
	}
}

func (l *Line) requestResend() { l.resend, l.frameDue, l.askedAt = true, true, time.Now() }

// due appends the frames that are to be sent.
func (l *Line) due(batch []byte) []byte {
	if !l.remote && l.heard == 0 {
		return batch
	}
	for len(batch) < maxBatch {
		unsent := l.out.Bytes()[l.sent-l.acked:]
		f := frame{offset: l.sent, ack: l.read, payload: unsent[:min(len(unsent), maxPayload)]}
		switch {
		case len(unsent) > 0:
			l.sent += uint64(len(f.payload))
		case l.trailer != nil && !l.trailerSent:
			f.flags, f.payload, l.trailerSent = flagLast, l.trailer, true
		case !l.frameDue:
			return batch
		}
		if l.resend {
			f.flags |= flagResend
		}
		batch, l.lastAck, l.frameDue, l.resend = f.appendTo(batch), l.read, false, false
	}
	return batch
}
