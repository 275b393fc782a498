package service

import (
	"math"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/capture"
)

// Pieces returns an Output that passes each stream on without splitting a
// character. each may keep its data. Call flush after the last write.
func Pieces(each func(stream string, data []byte) error) (out Output, flush func()) {
	stdout := &splitter{api.EventStdout, capture.New(math.MaxInt32), each}
	stderr := &splitter{api.EventStderr, capture.New(math.MaxInt32), each}
	return Output{stdout, stderr}, func() {
		for _, s := range []*splitter{stdout, stderr} {
			if rest, _, _ := s.held.Bytes(); len(rest) > 0 {
				_ = each(s.stream, rest) // a failure shows in whatever is sent next
			}
		}
	}
}

type splitter struct {
	stream string
	held   *capture.Buffer // the start of a character
	each   func(string, []byte) error
}

func (s *splitter) Write(p []byte) (int, error) {
	_, _ = s.held.Write(p)
	if whole := s.held.Take(); len(whole) > 0 {
		return len(p), s.each(s.stream, whole)
	}
	return len(p), nil
}
