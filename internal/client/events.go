package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
)

// Output gets a call's output as it comes, byte for byte. An error from either
// writer cancels the call, and is returned as it is.
type Output struct {
	Stdout, Stderr io.Writer
}

// call streams the answer if there is an output.
func (c *Client) call(ctx context.Context, method, path string, body any, output *Output) (*sable.Result, error) {
	if output == nil {
		return ask[sable.Result](ctx, c, method, path, body)
	}
	return c.stream(ctx, method, path, body, output, func(api.Command) {})
}

// stream asks for events. started is told of a command that is attached.
func (c *Client) stream(ctx context.Context, method, path string, body any, output *Output, started func(api.Command)) (*sable.Result, error) {
	answer, err := c.sendJSON(ctx, method, path, "text/event-stream", body)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	return c.follow(ctx, bufio.NewReaderSize(answer.Body, 64<<10), output, started)
}

// follow reads server-sent events, each of which has one line of data.
func (c *Client) follow(ctx context.Context, events *bufio.Reader, output *Output, started func(api.Command)) (*sable.Result, error) {
	writers := map[string]io.Writer{api.EventStdout: output.Stdout, api.EventStderr: output.Stderr}
	for event := ""; ; {
		line, err := events.ReadBytes('\n')
		if err != nil {
			return nil, c.broke(ctx, fmt.Errorf("the output ended with no result (%w)", err))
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
				return nil, c.foreign(event, value)
			}
			started(command)
		case event == api.EventResult:
			result := new(sable.Result)
			if json.Unmarshal(value, result) != nil {
				return nil, c.foreign(event, value)
			}
			_, _ = events.WriteTo(io.Discard) // so that the connection can be used again
			return result, nil
		case writers[event] != nil:
			var chunk api.Chunk
			if json.Unmarshal(value, &chunk) != nil {
				return nil, c.foreign(event, value)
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
