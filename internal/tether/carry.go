package tether

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"time"
)

const (
	// A host that has heard nothing for one beat asks for an answer, and gives a channel up after several.
	beat        = 5 * time.Second
	silentBeats = 6
)

var errSilent = errors.New("nothing has come through it")

// Carry moves the stream over a channel until either fails or the far side has
// ended, and then closes the channel. It may be called again with another. What
// comes before the first frame goes to chatter.
func (l *Line) Carry(channel io.ReadWriteCloser, chatter io.Writer) error {
	var ended error // guarded by mu
	end := func(err error) { l.update(func() { ended = cmp.Or(ended, err) }) }
	l.update(func() {
		l.sent, l.bidden = l.acked, false
		l.ask()
	})
	defer channel.Close()
	defer end(io.ErrClosedPipe)
	go func() { end(l.receive(channel, chatter)) }()
	go func() { end(l.send(channel, &ended)) }()
	done := make(chan struct{})
	defer close(done)
	go func() { end(l.listen(done)) }()

	l.mu.Lock()
	defer l.mu.Unlock()
	for l.theirs == nil {
		if err := cmp.Or(l.err, ended); err != nil {
			return err
		}
		l.changed.Wait()
	}
	return nil
}

func (l *Line) receive(channel io.Reader, chatter io.Writer) error {
	pieces := bufio.NewScanner(channel)
	pieces.Buffer(make([]byte, 2*maxEncoded), 2*maxEncoded)
	pieces.Split(atFences)
	for pieces.Scan() {
		if len(pieces.Bytes()) == 0 {
			continue
		}
		if f, ok := parse(pieces.Bytes()); ok {
			l.update(func() { l.take(&f) })
		} else if l.Heard() == 0 {
			_, _ = chatter.Write(pieces.Bytes())
		}
	}
	return cmp.Or(pieces.Err(), io.ErrUnexpectedEOF)
}

func (l *Line) send(channel io.Writer, ended *error) error {
	for batch := []byte{}; ; batch = batch[:0] {
		l.mu.Lock()
		for *ended == nil {
			if batch = l.due(batch); len(batch) > 0 {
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

// listen breaks a silence. The remote end does so only until it is answered,
// since the host may be away for a while.
func (l *Line) listen(done <-chan struct{}) error {
	beats := time.NewTicker(beat)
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
		if silent++; silent == silentBeats && !l.remote {
			return errSilent
		}
		l.update(l.ask)
	}
}
