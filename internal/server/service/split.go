package service

import (
	"math"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/headtail"
)

// The names of a call's streams.
const (
	Stdout = "stdout"
	Stderr = "stderr"
)

// SplitOutput sets the writers of a call to pass each stream on without splitting a
// character. each may keep its data. Call flush after the last write.
func SplitOutput(options *sable.Options, each func(stream string, data []byte) error) (flush func()) {
	stdout := &splitter{Stdout, headtail.New(math.MaxInt32), each}
	stderr := &splitter{Stderr, headtail.New(math.MaxInt32), each}
	options.Stdout, options.Stderr = stdout, stderr
	return func() {
		for _, s := range []*splitter{stdout, stderr} {
			if rest, _, _ := s.held.Bytes(); len(rest) > 0 {
				_ = each(s.stream, rest) // a failure shows in whatever is sent next
			}
		}
	}
}

type splitter struct {
	stream string
	held   *headtail.Buffer // the start of a character
	each   func(string, []byte) error
}

func (s *splitter) Write(p []byte) (int, error) {
	_, _ = s.held.Write(p)
	if whole := s.held.Take(); len(whole) > 0 {
		return len(p), s.each(s.stream, whole)
	}
	return len(p), nil
}
