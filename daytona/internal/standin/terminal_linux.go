package standin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"sync"

	"github.com/coder/websocket"
	"github.com/creack/pty"
)

// As in Daytona's daemon, output is lost while nobody is connected, a client that
// falls backlog messages behind is dropped, and so is one that sends a long message.
const (
	backlog    = 256
	maxMessage = 64 << 10
)

type terminals struct {
	shell string

	mu   sync.Mutex
	byID map[string]*terminal
}

type terminal struct {
	device *os.File
	input  chan []byte
	ended  chan struct{}
	code   int // final once ended is closed

	mu      sync.Mutex
	clients map[chan []byte]bool
}

func (all *terminals) create(w http.ResponseWriter, r *http.Request) {
	var request struct {
		ID, Cwd    string
		Cols, Rows uint16
		Envs       map[string]string
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil || request.ID == "" || max(request.Cols, request.Rows) > 1000 {
		refuse(w, http.StatusBadRequest, "a terminal needs an id, and at most 1000 rows and columns")
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byID[request.ID] != nil {
		refuse(w, http.StatusConflict, "the terminal exists")
		return
	}
	cmd := exec.Command(all.shell, "-i", "-l")
	cmd.Dir, cmd.Env = request.Cwd, os.Environ()
	for name, value := range request.Envs {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	device, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: request.Rows, Cols: request.Cols})
	if err != nil {
		refuse(w, http.StatusInternalServerError, err.Error())
		return
	}
	t := &terminal{device: device, input: make(chan []byte, 1024), ended: make(chan struct{}), clients: map[chan []byte]bool{}}
	all.byID[request.ID] = t
	go func() {
		for data := range t.input {
			_, _ = device.Write(data)
		}
	}()
	go func() {
		t.broadcast()
		_ = cmd.Wait()
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.byID, request.ID)
		t.code = cmd.ProcessState.ExitCode()
		close(t.ended)
	}()
	answer(w, http.StatusCreated, map[string]string{"sessionId": request.ID})
}

func (t *terminal) broadcast() {
	for buffer := make([]byte, 32<<10); ; {
		n, err := t.device.Read(buffer)
		if err != nil {
			return
		}
		t.mu.Lock()
		for client := range t.clients {
			select {
			case client <- bytes.Clone(buffer[:n]):
			default:
				delete(t.clients, client)
				close(client)
			}
		}
		t.mu.Unlock()
	}
}

func (t *terminal) join() (output chan []byte, leave func()) {
	output = make(chan []byte, backlog)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clients[output] = true
	return output, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.clients, output)
	}
}

func (all *terminals) connect(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(maxMessage)
	ctx := r.Context()
	all.mu.Lock()
	t := all.byID[r.PathValue("id")]
	all.mu.Unlock()
	if t == nil {
		_ = conn.Write(ctx, websocket.MessageText, []byte(`{"type":"control","status":"error","error":"there is no such terminal"}`))
		return
	}
	output, leave := t.join()
	defer leave()
	left := make(chan struct{})
	go func() {
		defer close(left)
		for _, data, err := conn.Read(ctx); err == nil; _, data, err = conn.Read(ctx) {
			t.input <- data
		}
	}()
	for err = conn.Write(ctx, websocket.MessageText, []byte(`{"type":"control","status":"connected"}`)); err == nil; {
		select {
		case data, keptUp := <-output:
			if !keptUp {
				_ = conn.Close(websocket.StatusPolicyViolation, "slow consumer")
				return
			}
			err = conn.Write(ctx, websocket.MessageBinary, data)
		case <-t.ended:
			if len(output) == 0 {
				_ = conn.Close(map[bool]websocket.StatusCode{true: websocket.StatusNormalClosure, false: websocket.StatusInternalError}[t.code == 0],
					fmt.Sprintf(`{"exitCode":%d}`, t.code))
				return
			}
		case <-left:
			return
		}
	}
}
