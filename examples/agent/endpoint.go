package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

type object = map[string]any

// endpoint is a model behind the Chat Completions API.
type endpoint struct{ url, key, name string }

type reply struct {
	Content   string
	ToolCalls []struct {
		ID       string
		Function struct{ Name, Arguments string }
	} `json:"tool_calls"`
	// raw goes back into the conversation, with the fields that only some providers have.
	raw json.RawMessage
}

func (e endpoint) complete(ctx context.Context, messages []any, tools []json.RawMessage) (*reply, error) {
	body, err := json.Marshal(object{"model": e.name, "messages": messages, "tools": tools})
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(e.url, "/")+"/chat/completions", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if e.key != "" {
		request.Header.Set("Authorization", "Bearer "+e.key)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, 16<<20)); err != nil {
		return nil, err
	}
	var answer struct {
		Choices []struct{ Message json.RawMessage }
	}
	if response.StatusCode != http.StatusOK || json.Unmarshal(body, &answer) != nil || len(answer.Choices) == 0 {
		return nil, fmt.Errorf("the endpoint answered %s, with no completion: %.500q", response.Status, body)
	}
	r := &reply{raw: answer.Choices[0].Message}
	return r, json.Unmarshal(r.raw, r)
}
