package kubernetes

import (
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/sable/sable/internal/kube"
)

// stream is the host's end of pod.Carry.
type stream struct {
	*kube.Socket

	ending sync.Once
	ended  chan struct{}
	cause  error // valid once ended is closed; io.EOF if the guest hung up
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.Socket.Read(p)
	if err != nil {
		s.ending.Do(func() {
			s.cause = err
			close(s.ended)
		})
	}
	return n, err
}

func (s *stream) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if _, err := s.Socket.Write(append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(p)), uint32(len(p))), p...)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// err is nil until a read has failed.
func (s *stream) err() error {
	select {
	case <-s.ended:
		return s.cause
	default:
		return nil
	}
}

// hangUp reports whether the guest, which first kills all the code, hung up too.
// Another goroutine must be reading.
func (s *stream) hangUp() bool {
	defer s.Close()
	go s.Socket.Write(make([]byte, 4)) //nolint:errcheck // a failure shows in the reads
	select {
	case <-s.ended:
	case <-time.After(3 * time.Second):
	}
	return errors.Is(s.err(), io.EOF)
}
