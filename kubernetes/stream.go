package kubernetes

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"time"
)

// stream is the host's end of podmsg.Forward. It puts each write in a chunk.
type stream struct {
	*process

	// ended is done once a read has failed. Its cause is that error, which is io.EOF if the guest hung up.
	ended     context.Context
	markEnded context.CancelCauseFunc
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.process.Read(p)
	if err != nil {
		s.markEnded(err)
	}
	return n, err
}

func (s *stream) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if _, err := s.process.Write(append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(p)), uint32(len(p))), p...)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// err is nil until a read has failed.
func (s *stream) err() error { return context.Cause(s.ended) }

// hangUp ends the guest's input, and reports whether the guest then hung up too, which it does after killing all the code.
// Another goroutine must be reading.
func (s *stream) hangUp() bool {
	defer s.Close()
	go s.process.Write(make([]byte, 4)) //nolint:errcheck // a failure shows in the reads
	select {
	case <-s.ended.Done():
	case <-time.After(3 * time.Second):
	}
	return errors.Is(s.err(), io.EOF)
}
