package tools

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/sable/sable/internal/api"
)

// Definition is a tool as a model is told of it.
type Definition struct {
	Name        string
	Description string
	// Schema is the JSON Schema of the arguments.
	Schema json.RawMessage
	// ReadOnly says that the tool changes nothing.
	ReadOnly bool
	// Destructive says that, under this policy, it can change or delete the user's
	// own files. What is only in the sandbox, or waits for a review, does not count.
	Destructive bool
	// OpenWorld says that, under this policy, it can reach other machines.
	OpenWorld bool
}

// Definitions describes the tools, with the sandbox's real limits, mounts,
// allowed hosts and interpreter versions. It finds them in a short-lived sandbox
// of its own (after [Bind], in the bound one), so keep the answer: it holds for
// every set that is made the same way.
func (s *Set) Definitions(ctx context.Context) ([]Definition, error) {
	sandbox, release, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	f, err := probe(ctx, sandbox)
	if err := errors.Join(err, release()); err != nil {
		return nil, err
	}
	var definitions []Definition
	for _, t := range s.tools() {
		f.tool = t.name
		definitions = append(definitions, Definition{
			Name: t.name, Description: t.describe(f), Schema: t.schema(f),
			ReadOnly: t.readOnly, Destructive: t.destructive(f.policy), OpenWorld: t.openWorld(f.policy),
		})
	}
	return definitions, nil
}

// OpenAI returns an entry of "tools" for the Chat Completions API.
func (d Definition) OpenAI() json.RawMessage {
	type function struct {
		Name        string          `json:"name"`
		Description string          `json:"description"`
		Parameters  json.RawMessage `json:"parameters"`
	}
	return marshal(struct {
		Type     string   `json:"type"`
		Function function `json:"function"`
	}{"function", function{d.Name, d.Description, d.Schema}})
}

// Anthropic returns an entry of "tools" for the Messages API.
func (d Definition) Anthropic() json.RawMessage {
	return marshal(struct {
		Name        string          `json:"name"`
		Description string          `json:"description"`
		InputSchema json.RawMessage `json:"input_schema"`
	}{d.Name, d.Description, d.Schema})
}

// marshal returns nothing if value holds a Schema that a caller has made invalid.
func marshal(value any) json.RawMessage {
	line, _ := api.Marshal(value)
	return line
}
