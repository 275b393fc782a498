package e2b

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/sable/sable/internal/backend/hosted"
)

// envd is the daemon in a sandbox. It speaks the Connect protocol, in JSON.

const (
	envdPort = "49983"
	// endOfStream flags the last message of an answer.
	endOfStream = 2
	maxMessage  = 4 << 20
	// startTimeout bounds the wait for a stream's first event.
	startTimeout = time.Minute
)

// envd carries the sandbox's own token, and never the account's key.
func (s *sandbox) envd(purpose, path string, body any) *hosted.Call {
	base := s.sandboxURL
	if domain := cmp.Or(s.Domain, s.domain); base == "" && domain == vendorDomain {
		base = "https://sandbox." + domain
	} else if base == "" {
		base = "https://" + envdPort + "-" + s.ID + "." + domain
	}
	return &hosted.Call{Purpose: purpose, Method: http.MethodPost, URL: base + path, Body: body, Header: http.Header{
		"E2b-Sandbox-Id": {s.ID}, "E2b-Sandbox-Port": {envdPort}, "X-Access-Token": {s.Token}, "Connect-Protocol-Version": {"1"},
	}}
}

func (s *sandbox) Upload(ctx context.Context, path string, content []byte) error {
	// Older templates take only a form.
	return s.Do(ctx, s.envd("take the guest", "/files?path="+url.QueryEscape(path), nil).WithGuest(nil, "file", content), nil)
}

// Start sets no deadline on the call, which envd would take for the process's lifetime.
func (s *sandbox) Start(ctx context.Context, line string) (io.ReadWriteCloser, error) {
	p, err := s.follow(ctx, "start the guest", "Start", map[string]any{
		"process": map[string]any{"cmd": "/bin/sh", "args": []string{"-c", line}, "cwd": "/"}, "stdin": true,
	})
	if err != nil {
		return nil, err
	}
	s.pid = p.pid
	return p, nil
}

func (s *sandbox) Attach(ctx context.Context) (io.ReadWriteCloser, error) {
	p, err := s.follow(ctx, "connect to the guest", "Connect", map[string]any{"process": map[string]int{"pid": s.pid}})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// process is one stream of a process's output. Its input goes in requests of its own.
type process struct {
	sandbox *sandbox
	ctx     context.Context
	cancel  context.CancelFunc
	events  io.Reader
	pid     int
	unread  []byte
}

// follow calls a method that answers with a process's events, and waits for the first.
func (s *sandbox) follow(ctx context.Context, purpose, method string, request any) (*process, error) {
	message, _ := json.Marshal(request) // its types cannot fail
	call := s.envd(purpose, "/process.Process/"+method, append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...))
	call.Header.Set("Content-Type", "application/connect+json")
	p := &process{sandbox: s}
	p.ctx, p.cancel = context.WithCancel(ctx)
	defer time.AfterFunc(startTimeout, p.cancel).Stop()
	var err error
	if p.events, err = s.Open(p.ctx, call); err != nil {
		p.cancel()
		return nil, err
	}
	for p.pid == 0 && err == nil {
		err = p.next()
	}
	if err != nil {
		p.cancel()
		if !errors.Is(err, hosted.ErrEnded) {
			err = s.Unanswered(ctx, purpose, err)
		}
		return nil, err
	}
	return p, nil
}

// next reads one event.
func (p *process) next() error {
	var header [5]byte
	if _, err := io.ReadFull(p.events, header[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxMessage {
		return errors.New("a message is too long")
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(p.events, text); err != nil {
		return err
	}
	var message struct {
		Event struct {
			Start struct{ PID int }
			Data  struct{ Stdout, Stderr []byte }
			End   *struct{ Status string }
		}
		Error struct{ Code, Message string }
	}
	switch event := &message.Event; {
	case json.Unmarshal(text, &message) != nil:
		return errors.New("a message is not what the API describes")
	case event.End != nil || message.Error.Code == "not_found":
		return fmt.Errorf("%w: %s", hosted.ErrEnded, p.sandbox.Quote(string(text)))
	case header[0]&endOfStream != 0:
		return errors.New("the stream ended: " + p.sandbox.Quote(message.Error.Message))
	default:
		// Only a shell that cannot run the guest writes to stderr, and the resumable stream keeps that apart.
		p.pid, p.unread = cmp.Or(p.pid, event.Start.PID), append(event.Data.Stdout, event.Data.Stderr...)
		return nil
	}
}

func (p *process) Read(buf []byte) (int, error) {
	for len(p.unread) == 0 {
		if err := p.next(); err != nil {
			return 0, err
		}
	}
	n := copy(buf, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

// Write may deliver data twice, if an answer is lost. The resumable stream takes it once.
func (p *process) Write(data []byte) (int, error) {
	s := p.sandbox
	body := map[string]any{"process": map[string]int{"pid": s.pid}, "input": map[string][]byte{"stdin": data}}
	if err := s.Do(p.ctx, s.envd("pass input to the guest", "/process.Process/SendInput", body), nil); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (p *process) Close() error {
	p.cancel()
	return nil
}
