package mcpapi

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sync"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxMessage bounds one line from the client.
const maxMessage = 32 << 20

// ServeStream serves one client that speaks MCP's stdio transport, until it
// leaves or ctx ends. A Read of in that is blocked then is left to return in its own time.
func (s *Server) ServeStream(ctx context.Context, in io.Reader, out io.Writer) error {
	messages, accept := io.Pipe()
	writer := &messageWriter{w: out}
	go func() { accept.CloseWithError(filterLines(in, accept, writer)) }()
	// At the end of its input the SDK cancels the calls, where Run's context would wait for them.
	defer context.AfterFunc(ctx, func() { accept.Close() })()
	err := s.MCP.Run(context.WithoutCancel(ctx), &mcp.IOTransport{Reader: messages, Writer: writer, MaxLineLength: -1})
	if err == nil || ctx.Err() != nil || errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) {
		return ctx.Err()
	}
	return fmt.Errorf("the MCP connection failed: %w", err)
}

// declineWait is how long Decline waits for a client that says nothing.
const declineWait = 2 * time.Second

// Decline answers a client's handshake with why there is no server. A host shows
// that to its user, where it would drop the standard error.
func Decline(in io.Reader, out io.Writer, reason string) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for lines := bufio.NewScanner(in); lines.Scan(); {
			message, _ := jsonrpc.DecodeMessage(lines.Bytes())
			request, ok := message.(*jsonrpc.Request)
			if !ok || !request.IsCall() {
				continue
			}
			// A client that finds no discovery goes on to initialize. Codex would show neither of two failures.
			failure, last := &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: reason}, request.Method == "initialize"
			if last {
				failure.Code = jsonrpc.CodeInternalError
			}
			answer, _ := jsonrpc.EncodeMessage(&jsonrpc.Response{ID: request.ID, Error: failure})
			if _, err := out.Write(append(answer, '\n')); err != nil || last {
				return
			}
		}
	}()
	select {
	case <-done:
	case <-time.After(declineWait):
	}
}

// filterLines passes on the lines that are messages and answers the others itself.
// The SDK would end the session, and so the sandbox, at the first bad one.
func filterLines(in io.Reader, accept, reply io.Writer) error {
	for lines := bufio.NewReaderSize(in, 64<<10); ; {
		line, whole, readErr := readLine(lines)
		var err error
		line = bytes.TrimSpace(line)
		if !whole {
			err = refuse(reply, line, jsonrpc.CodeInvalidRequest, fmt.Sprintf("the message is larger than %d MiB; send the data in parts, or mount it", maxMessage>>20))
		} else if len(line) > 0 {
			if code, problem := checkMessage(line); code != 0 {
				err = refuse(reply, line, code, problem)
			} else {
				_, err = accept.Write(append(line, '\n'))
			}
		}
		if err != nil {
			return err
		}
		if readErr != nil {
			return readErr
		}
	}
}

func checkMessage(line []byte) (code int64, problem string) {
	if !json.Valid(line) {
		return jsonrpc.CodeParseError, "the line is not valid JSON; send one JSON-RPC message on each line"
	}
	if _, err := jsonrpc.DecodeMessage(line); err != nil {
		return jsonrpc.CodeInvalidRequest, "the line is not a JSON-RPC 2.0 message; send one on each line, and no batches"
	}
	return 0, ""
}

// idReach is how far from either end of a line its id is looked for.
const idReach = 1024

// readLine returns the next line, or only the two ends of one that is too long.
func readLine(r *bufio.Reader) (line []byte, whole bool, err error) {
	for whole = true; ; {
		var part []byte
		part, err = r.ReadSlice('\n')
		line = append(line, part...)
		if len(line) > maxMessage {
			line, whole = append(line[:idReach], line[len(line)-idReach:]...), false
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, whole, err
		}
	}
}

// Clients put the id before or after the params, outside any nested object.
var idPatterns = sync.OnceValue(func() [2]*regexp.Regexp {
	const id = `"id"\s*:\s*(0|-?[1-9]\d*|"[\w.:-]*")\s*`
	return [2]*regexp.Regexp{regexp.MustCompile(`^\{[^{\[]*?` + id + `[,}]`), regexp.MustCompile(`[,{]\s*` + id + `(?:,[^{}\]]*)?\}$`)}
})

// refuse answers a line that cannot be decoded, under its id if that can be
// found, so that the client does not wait for ever.
func refuse(w io.Writer, line []byte, code int64, message string) error {
	id := []byte("null")
	for i, end := range [][]byte{line[:min(len(line), idReach)], line[max(0, len(line)-idReach):]} {
		if match := idPatterns()[i].FindSubmatch(end); match != nil {
			id = match[1]
			break
		}
	}
	_, err := fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%q}}`+"\n", id, code, message)
	return err
}

// messageWriter keeps messages, each of which is one Write, apart.
type messageWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (m *messageWriter) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.w.Write(p)
}

func (*messageWriter) Close() error { return nil }
