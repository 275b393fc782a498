package audit

import (
	"bytes"
	"context"
	"errors"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/headtail"
)

const (
	// What one call, with the time after it, may add to the log and spend on reading.
	maxFile      = 8 << 20
	maxCallBytes = 128 << 20
	maxCallFiles = 10_000
	maxReadTime  = 30 * time.Second

	// What a sandbox holds in memory to be the earlier side of a change.
	maxKnownFile  = 1 << 20
	maxKnownBytes = 32 << 20
	maxBaseline   = 10_000 // entries looked at when the sandbox opens
	readers       = 4
)

// contents fetches the two sides of changed files. It reads only through the
// sandbox, so it sees no hidden file, and the host follows no link.
type contents struct {
	called atomic.Bool // changes are reported only from the first call on

	mu        sync.Mutex
	known     map[string][]byte
	knownSize int
	allowance
}

type allowance struct {
	bytesLeft int64
	filesLeft int
	timeLeft  time.Duration
}

var fullAllowance = allowance{maxCallBytes, maxCallFiles, maxReadTime}

func (c *contents) beginCall() {
	c.called.Store(true)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.allowance = fullAllowance
}

// swap notes a file's new contents, nil if they are not known, and returns the old.
func (c *contents) swap(file string, data []byte) (old []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old = c.known[file]
	if old != nil {
		delete(c.known, file)
		c.knownSize -= len(file) + len(old) + recordCost
	}
	if size := c.knownSize + len(file) + len(data) + recordCost; data != nil && len(data) <= maxKnownFile && size <= maxKnownBytes {
		c.known[file], c.knownSize = data, size
	}
	return old
}

// readBaseline reads the writable mounts before any code runs. It goes level by
// level, so that a project's own files come before its dependencies.
func (c *contents) readBaseline(ctx context.Context, e *sable.Event) {
	ctx, cancel := context.WithTimeout(ctx, maxReadTime)
	defer cancel()
	files := make(chan string)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer close(files)
	for range readers {
		wg.Go(func() {
			for file := range files {
				if data, err := read(ctx, e, file, maxKnownFile); err == nil {
					c.swap(file, data)
				}
			}
		})
	}
	var folders []string
	for _, m := range e.Policy.Mounts {
		if m.Writable {
			folders = append(folders, m.Guest)
		}
	}
	for seen, room := 0, int64(maxKnownBytes); len(folders) > 0; folders = folders[1:] {
		entries, err := e.List(ctx, folders[0])
		if err != nil && len(entries) == 0 {
			files <- folders[0] // a mount may be a single file
		}
		for _, entry := range entries {
			seen++
			if seen > maxBaseline {
				return
			}
			switch name := path.Join(folders[0], entry.Name); {
			case entry.Mode.IsDir() && entry.Name != ".git":
				folders = append(folders, name)
			case entry.Mode.IsRegular() && entry.Size <= min(maxKnownFile, room):
				room -= entry.Size
				files <- name
			}
		}
	}
}

var (
	errTooLarge = errors.New("the file is larger than 8 MiB")
	errTooMany  = errors.New("the call changed too much")
)

// fetch reads a changed file within the call's allowance.
func (c *contents) fetch(ctx context.Context, e *sable.Event, file string, size int64) ([]byte, error) {
	if size > maxFile {
		return nil, errTooLarge
	}
	c.mu.Lock()
	allowed, timeLeft := c.filesLeft > 0 && size <= c.bytesLeft && c.timeLeft > 0, c.timeLeft
	c.mu.Unlock()
	if !allowed {
		return nil, errTooMany
	}
	ctx, cancel := context.WithTimeout(ctx, timeLeft)
	defer cancel()
	begun := time.Now()
	data, err := read(ctx, e, file, maxFile)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.filesLeft, c.bytesLeft, c.timeLeft = c.filesLeft-1, c.bytesLeft-int64(len(data)), c.timeLeft-time.Since(begun)
	return data, err
}

func read(ctx context.Context, e *sable.Event, file string, limit int) ([]byte, error) {
	content := &headtail.Capped{Limit: limit}
	if err := e.Read(ctx, file, content); err != nil {
		return nil, err
	}
	return bytes.Clone(content.Bytes()), nil // without the buffer's spare room, which no allowance counts
}
