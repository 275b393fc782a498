package resumable

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"time"
)

const (
	// A host that has heard nothing for one heartbeat asks for an answer, and gives a channel up after several.
	heartbeat   = 5 * time.Second
	silentBeats = 6
)

var errSilent = errors.New("nothing has come through it")

// Carry moves the stream over a channel until either fails or the far side has
// ended, and then closes the channel. It may be called again with another. What
// comes before the first frame goes to preamble.
func (l *Line) Carry(channel io.ReadWriteCloser, preamble io.Writer) error {
	var ended error // guarded by mu
	end := func(err error) { l.update(func() { ended = cmp.Or(ended, err) }) }
	l.update(func() {
		l.sent, l.trailerSent = l.acked, false
		l.requestResend()
	})
	defer channel.Close()
	defer end(io.ErrClosedPipe)
	go func() { end(l.receive(channel, preamble)) }()
	go func() { end(l.send(channel, &ended)) }()
	done := make(chan struct{})
	defer close(done)
	go func() { end(l.keepAlive(done)) }()

	l.mu.Lock()
	defer l.mu.Unlock()
	for l.peerTrailer == nil {
		if err := cmp.Or(l.err, ended); err != nil {
			return err
		}
		l.changed.Wait()
	}
	return nil
}

func (l *Line) receive(channel io.Reader, preamble io.Writer) error {
	pieces := bufio.NewScanner(channel)
	pieces.Buffer(make([]byte, 2*maxEncoded), 2*maxEncoded)
	pieces.Split(atDelimiters)
	for pieces.Scan() {
		if len(pieces.Bytes()) == 0 {
			continue
		}
		if f, ok := parse(pieces.Bytes()); ok {
			l.update(func() { l.take(&f) })
		} else if l.Heard() == 0 {
			_, _ = preamble.Write(pieces.Bytes())
		}
	}
	return cmp.Or(pieces.Err(), io.ErrUnexpectedEOF)
}

func (l *Line) send(channel io.Writer, ended *error) error {
	for batch := []byte{}; ; batch = batch[:0] {
		l.mu.Lock()
		for *ended == nil {
			batch = l.due(batch)
			if len(batch) > 0 {
				break
			}
			l.changed.Wait()
		}
		l.mu.Unlock()
		if len(batch) == 0 {
			return nil
		}
		if _, err := channel.Write(batch); err != nil {
			return err
		}
	}
}

// keepAlive asks for a frame whenever none has come for a heartbeat. The remote end does so only until its first answer,
// since the host may be away for a while.
func (l *Line) keepAlive(done <-chan struct{}) error {
	beats := time.NewTicker(heartbeat)
	defer beats.Stop()
	for last, silent := l.Heard(), 0; ; {
		select {
		case <-done:
			return nil
		case <-beats.C:
		}
		if heard := l.Heard(); heard != last || l.remote && heard > 0 {
			last, silent = heard, 0
			continue
		}
		silent++
		if silent == silentBeats && !l.remote {
			return errSilent
		}
		l.update(l.requestResend)
	}
}
