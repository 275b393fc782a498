package tools

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/protocol"
)

// What is cut for the model is saved in the sandbox, where the model can search it. The files count
// against the disk limit: one takes up to an eighth of it, and the oldest go once all take a quarter.

const (
	maxSaved = 256 << 20
	// maxHeld is how much of a stream the host holds. A longer one is written to its file as it comes.
	maxHeld = 1 << 20
)

// savedFiles are those of one sandbox, oldest first.
type savedFiles struct {
	mu    sync.Mutex
	files []savedFile
	total int64
}

type savedFile struct {
	path string
	size int64
}

func (o *openSandbox) savedFolder() string {
	if o.writableRoot { // its user need not have a home folder
		return "/tmp/.output"
	}
	return protocol.Home + "/.output"
}

func (o *openSandbox) savedLimit() int64 { return min(o.limits.Disk/8, maxSaved) }

// keepSaved counts a new file, and removes the oldest that no longer fit.
func (o *openSandbox) keepSaved(ctx context.Context, file savedFile) {
	s := &o.saved
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files, s.total = append(s.files, file), s.total+file.size
	for ; s.total > 2*o.savedLimit(); s.files = s.files[1:] {
		_ = o.Remove(ctx, s.files[0].path) // the code may have removed it already
		s.total -= s.files[0].size
	}
}

// saver holds all that one call has printed.
type saver struct {
	newSpool       func() spool
	stdout, stderr spool
}

func (o *openSandbox) newSaver(ctx context.Context) *saver {
	newSpool := func() spool { return spool{ctx: ctx, sandbox: o} }
	return &saver{newSpool, newSpool(), newSpool()}
}

// save writes the part of a result that has the given name, and returns a sentence about it. A stream is
// saved from its spool. Any other part is saved from text, which the result itself may have cut.
func (s *saver) save(name, text string, whole bool) string {
	switch name {
	case "stdout":
		return s.stdout.save(name, true)
	case "stderr":
		return s.stderr.save(name, true)
	}
	other := s.newSpool()
	_, _ = io.WriteString(&other, text)
	return other.save(name, whole)
}

// close ends any writing that save has not.
func (s *saver) close() {
	_ = s.stdout.finish()
	_ = s.stderr.finish()
}

// spool takes one stream. It never fails, so that a full disk does not stop the code that prints.
type spool struct {
	ctx     context.Context // Write has no other way to get it
	sandbox *openSandbox

	held   bytes.Buffer
	file   savedFile
	cut    bool
	upload *io.PipeWriter // nil unless the file is being written
	done   chan error
}

func (s *spool) Write(p []byte) (int, error) {
	kept := p[:min(int64(len(p)), s.sandbox.savedLimit()-s.file.size)]
	s.file.size, s.cut = s.file.size+int64(len(kept)), s.cut || len(kept) < len(p)
	if s.upload == nil && s.file.size > maxHeld {
		s.begin()
	}
	if s.upload == nil {
		s.held.Write(kept)
	} else if len(kept) > 0 {
		_, _ = s.upload.Write(kept) // finish reports a failure
	}
	return len(p), nil
}

func (s *spool) begin() {
	rest, upload := io.Pipe()
	s.file.path = s.sandbox.savedFolder() + "/" + strings.ToLower(rand.Text()[:8]) + ".txt"
	s.upload, s.done = upload, make(chan error, 1)
	go func(path string) {
		err := s.sandbox.Upload(s.ctx, path, io.MultiReader(&s.held, rest), 0)
		rest.Close()
		s.done <- err
	}(s.file.path)
}

func (s *spool) finish() error {
	if s.upload == nil {
		return nil
	}
	s.upload.Close()
	s.upload = nil
	err := <-s.done
	if err == nil {
		s.sandbox.keepSaved(s.ctx, s.file)
	}
	return err
}

func (s *spool) save(name string, whole bool) string {
	if s.upload == nil {
		s.begin()
	}
	switch err := s.finish(); {
	case err != nil:
		return fmt.Sprintf("The whole %s could not be saved: %s.", name, strings.TrimPrefix(refusal(s.ctx, err).Text, "Error: "))
	case s.cut:
		return fmt.Sprintf("The first %s of the %s is in %s, and there was no room for more.", bytesize.Format(s.file.size), name, s.file.path)
	case !whole:
		return fmt.Sprintf("All that was kept of the %s is in %s.", name, s.file.path)
	}
	return fmt.Sprintf("The whole %s is in %s.", name, s.file.path)
}
