package daytona

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/coder/websocket"

	"github.com/sable/sable/internal/backend/hosted"
)

// A terminal is the only channel to a process that Daytona passes bytes through
// unchanged, in both directions. The guest puts it in raw mode.

const (
	terminalID = "sable"
	// maxMessage is half of what the daemon takes.
	maxMessage = 32 << 10
)

// Start types the line into a new terminal's shell, which may be any.
func (s *sandbox) Start(ctx context.Context, line string) (io.ReadWriteCloser, error) {
	const purpose = "open a terminal"
	// With 15 rows or more, zsh offers a new user a menu, which would take the line's first key.
	body := map[string]any{"id": terminalID, "cwd": "/", "cols": 500, "rows": 10, "envs": map[string]string{"TERM": "dumb"}}
	// With a conflict, an earlier try got through.
	if err := s.Do(ctx, s.call(purpose, http.MethodPost, s.toolbox+"/process/pty", body), nil); err != nil && hosted.Status(err) != http.StatusConflict {
		return nil, err
	}
	var channel io.ReadWriteCloser
	err := hosted.Retry(ctx, func() (err error) {
		channel, err = s.Attach(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(channel, "exec sh -c '"+line+"'\n"); err != nil {
		channel.Close()
		return nil, s.Unanswered(ctx, purpose, err)
	}
	return channel, nil
}

func (s *sandbox) Attach(ctx context.Context) (io.ReadWriteCloser, error) {
	call := s.call("connect to the terminal", http.MethodGet, s.toolbox+"/process/pty/"+terminalID+"/connect", nil)
	conn, response, err := websocket.Dial(ctx, call.URL, &websocket.DialOptions{HTTPClient: s.HTTP, HTTPHeader: call.Header})
	switch {
	case err == nil:
		conn.SetReadLimit(1 << 20)
		return &terminal{sandbox: s, ctx: ctx, conn: conn}, nil
	case response != nil && response.StatusCode != http.StatusSwitchingProtocols:
		return nil, s.Refused(call.Purpose, response)
	}
	return nil, s.Unanswered(ctx, call.Purpose, err)
}

// terminal is one connection to it.
type terminal struct {
	*sandbox
	ctx    context.Context
	conn   *websocket.Conn
	unread []byte
}

func (t *terminal) Read(p []byte) (int, error) {
	for len(t.unread) == 0 {
		kind, message, err := t.conn.Read(t.ctx)
		// When the shell exits, the reason of the close is a JSON object with this key.
		if closed, ok := errors.AsType[websocket.CloseError](err); ok && strings.Contains(closed.Reason, `"exitCode"`) {
			return 0, fmt.Errorf("%w: %s", hosted.ErrEnded, t.Quote(closed.Reason))
		} else if err != nil {
			return 0, err
		}
		var control struct{ Type, Status string }
		if kind == websocket.MessageBinary || json.Unmarshal(message, &control) != nil || control.Type != "control" {
			t.unread = message
		} else if control.Status == "error" || control.Status == "exited" {
			return 0, fmt.Errorf("%w: %s", hosted.ErrEnded, t.Quote(string(message)))
		}
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

func (t *terminal) Write(p []byte) (int, error) {
	for piece := range slices.Chunk(p, maxMessage) {
		if err := t.conn.Write(t.ctx, websocket.MessageBinary, piece); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (t *terminal) Close() error { return t.conn.CloseNow() }
