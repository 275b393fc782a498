package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
)

// Output gets a call's output as it comes, byte for byte. An error from either
// writer cancels the call, and is returned as it is.
type Output struct {
	Stdout, Stderr io.Writer
}

// Call posts a request whose answer is a result. It streams the answer if there is an output.
func (c *Client) Call(ctx context.Context, path string, body any, output *Output) (*sable.Result, error) {
	if output == nil {
		return Ask[sable.Result](ctx, c, http.MethodPost, path, body)
	}
	return c.stream(ctx, path, body, output, func(api.Command) {})
}

// stream reads server-sent events, each of which has one line of data. started is told of a command that is attached.
func (c *Client) stream(ctx context.Context, path string, body any, output *Output, started func(api.Command)) (*sable.Result, error) {
	answer, err := c.sendJSON(ctx, http.MethodPost, path, "text/event-stream", body)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	events := bufio.NewReaderSize(answer.Body, 64<<10)
	writers := map[string]io.Writer{api.EventStdout: output.Stdout, api.EventStderr: output.Stderr}
	for event := ""; ; {
		line, err := events.ReadBytes('\n')
		if err != nil {
			return nil, c.requestError(ctx, fmt.Errorf("the output ended with no result (%w)", err))
		}
		field, value, _ := bytes.Cut(line, []byte(":"))
		switch {
		case string(field) == "event":
			event = string(bytes.TrimSpace(value))
		case string(field) != "data":
		case event == api.EventError:
			return nil, c.refusal(event, value)
		case event == api.EventStarted:
			var command api.Command
			if json.Unmarshal(value, &command) != nil {
				return nil, c.notSable(event, value)
			}
			started(command)
		case event == api.EventResult:
			result := new(sable.Result)
			if json.Unmarshal(value, result) != nil {
				return nil, c.notSable(event, value)
			}
			_, _ = events.WriteTo(io.Discard) // so that the connection can be used again
			return result, nil
		case writers[event] != nil:
			var chunk api.Chunk
			if json.Unmarshal(value, &chunk) != nil {
				return nil, c.notSable(event, value)
			}
			if chunk.Raw == nil {
				chunk.Raw = []byte(chunk.Text)
			}
			if _, err := writers[event].Write(chunk.Raw); err != nil {
				return nil, err
			}
		}
	}
}
