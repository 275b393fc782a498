package service

import (
	"context"
	"slices"

	"github.com/sable/sable"
)

const (
	// chunkCost is what a chunk of output counts for beside its bytes.
	chunkCost = 48
	// minKept is the least output that is kept for readers, whatever the output limit.
	minKept = 256 << 10
)

// Chunk is some output, with no character split.
type Chunk struct {
	Seq    int64 // from 1
	Stream string
	Data   []byte
	// Missed is how many chunks just before this one a follower did not get, since they were no longer kept.
	Missed int64
}

func (c *Command) keep(stream string, data []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last++
	c.chunks, c.size = append(c.chunks, Chunk{Seq: c.last, Stream: stream, Data: data}), c.size+len(data)+chunkCost
	for int64(c.size) > max(c.sandbox.Limits.Output, minKept) && len(c.chunks) > 1 {
		c.size -= len(c.chunks[0].Data) + chunkCost
		if c.dropped == nil {
			c.dropped = map[string]int64{}
		}
		c.dropped[c.chunks[0].Stream] += int64(len(c.chunks[0].Data))
		c.chunks[0], c.chunks = Chunk{}, c.chunks[1:]
	}
	close(c.more)
	c.more = make(chan struct{})
	return nil
}

// Output returns what is kept of a stream, and how many bytes before that are not.
func (c *Command) Output(stream string) (kept []byte, dropped int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, chunk := range c.chunks {
		if chunk.Stream == stream {
			kept = append(kept, chunk.Data...)
		}
	}
	return kept, c.dropped[stream]
}

func (c *Command) after(seq int64) (chunks []Chunk, more <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	missed := min(max(c.last-seq, 0), int64(len(c.chunks)))
	return slices.Clone(c.chunks[len(c.chunks)-int(missed):]), c.more
}

// Follow passes on the output after seq, and returns the result. A chunk that comes after a gap has Missed.
func (c *Command) Follow(ctx context.Context, seq int64, each func(Chunk) error) (*sable.Result, error) {
	for {
		ended := !c.Running()
		chunks, more := c.after(seq)
		for _, chunk := range chunks {
			chunk.Missed = chunk.Seq - seq - 1
			if err := each(chunk); err != nil {
				return nil, err
			}
			seq = chunk.Seq
		}
		if ended {
			return c.Wait()
		}
		select {
		case <-more:
		case <-c.done:
		case <-c.sandbox.service.draining.Done():
			return nil, ErrDraining
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// subscriber takes a command's output.
type subscriber func(stream string, data []byte)

// Subscribe passes on all output from now until cancel, byte for byte. Unlike Follow it misses none, so a slow each slows the command.
func (c *Command) Subscribe(each subscriber) (cancel func()) {
	c.subscribers.Store(&each, nil)
	return func() { c.subscribers.Delete(&each) }
}

// publisher writes one of a command's streams to its subscribers.
type publisher struct {
	command *Command
	stream  string
}

func (p publisher) Write(data []byte) (int, error) {
	<-p.command.ready
	for each := range p.command.subscribers.Range {
		(*each.(*subscriber))(p.stream, data)
	}
	return len(data), nil
}
