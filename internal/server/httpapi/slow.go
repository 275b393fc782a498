package httpapi

import (
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable/internal/api"
)

// Deadlines are set around each read and write, and not on the whole request,
// so that only the client's own delays count. They are cleared afterwards, since
// HTTP/2 enforces one even while nothing is waiting.

const (
	// minRate is the least that a body must average, in bytes a second.
	minRate = 4 << 10
	// writeChunk is how much of an answer a client must take before it counts as stalled.
	writeChunk = 64 << 10
	// writeStallFactor times Options.StallTimeout is how long a write may stall. Buffers hide a slow reader's progress for a while.
	writeStallFactor = 6
)

// limitStalls bounds how long r's client may stall, in sending and in receiving.
func (s *Server) limitStalls(w http.ResponseWriter, r *http.Request) *response {
	out := &response{ResponseWriter: w, control: http.NewResponseController(w), stallTimeout: s.StallTimeout}
	if r.ContentLength != 0 {
		out.body = &requestBody{
			ReadCloser: r.Body, length: r.ContentLength, http1: r.ProtoMajor == 1,
			control: out.control, stallTimeout: s.StallTimeout, credit: s.StallTimeout,
		}
		r.Body = out.body
	}
	return out
}

type requestBody struct {
	io.ReadCloser
	length       int64 // -1 if it is not known
	http1        bool
	control      *http.ResponseController
	stallTimeout time.Duration
	credit       time.Duration // how long the next read may wait
	err          error
	over         atomic.Bool // err is set

	mu      sync.Mutex // held while the read deadline is set
	stopped bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	begun := time.Now()
	if err := b.setDeadline(begun.Add(b.credit)); err != nil {
		return 0, err
	}
	n, err := b.ReadCloser.Read(p)
	b.credit = min(b.stallTimeout, b.credit-time.Since(begun)+time.Duration(n)*time.Second/minRate)
	switch {
	case err == nil || errors.Is(err, io.EOF):
		_ = b.setDeadline(time.Time{})
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = api.TooSlow.Errorf("the body stalled for %s, or came at under %d KiB a second; send it again", b.stallTimeout, minRate>>10)
	default:
		err = api.InvalidRequest.Errorf("the body was cut short (%v); send it again", err)
	}
	b.err = err
	b.over.Store(err != nil)
	return n, err
}

// response remembers its status, and takes only the first.
type response struct {
	http.ResponseWriter
	control      *http.ResponseController
	body         *requestBody
	stallTimeout time.Duration
	status       int
	proxied      bool // a sandbox's server answers, and may read the body meanwhile
	duplex       bool // the answer began early, and net/http has left the body alone
}

func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *response) WriteHeader(status int) {
	if w.status != 0 {
		return
	}
	if status >= http.StatusOK {
		w.status = status
		if w.body != nil && !w.body.over.Load() {
			w.answerEarly()
		}
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *response) arm() {
	_ = w.control.SetWriteDeadline(time.Now().Add(writeStallFactor * w.stallTimeout))
}

func (w *response) disarm() { _ = w.control.SetWriteDeadline(time.Time{}) }

func (w *response) Write(p []byte) (total int, err error) {
	w.WriteHeader(http.StatusOK)
	defer w.disarm()
	for total < len(p) && err == nil {
		var n int
		w.arm()
		n, err = w.ResponseWriter.Write(p[total:min(total+writeChunk, len(p))])
		total += n
	}
	return total, err
}

func (w *response) FlushError() error {
	w.WriteHeader(http.StatusOK)
	w.arm()
	defer w.disarm()
	return w.control.Flush()
}

func (w *response) Flush() { _ = w.FlushError() }

// finish bounds the last write, which net/http makes after the handler has returned.
func (w *response) finish() {
	w.WriteHeader(http.StatusOK)
	w.arm()
}
