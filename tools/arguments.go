package tools

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/termsafe"
)

// schema is the JSON Schema of what parse accepts.
func (t *tool) schema() json.RawMessage {
	type property struct {
		Type        string `json:"type"`
		Description string `json:"description"`
	}
	schema := struct {
		Type       string              `json:"type"`
		Properties map[string]property `json:"properties"`
		Required   []string            `json:"required"`
		Additional bool                `json:"additionalProperties"`
	}{Type: "object", Properties: map[string]property{}, Required: []string{}}
	for _, p := range t.parameters {
		schema.Properties[p.name] = property{"string", p.description}
		if !p.optional {
			schema.Required = append(schema.Required, p.name)
		}
	}
	return marshal(schema)
}

// parse checks a call's arguments. An error shows the model a call that would do.
func (t *tool) parse(arguments json.RawMessage) (map[string]string, error) {
	args, err := t.decode(arguments)
	if err == nil {
		return args, nil
	}
	var example []string
	for _, p := range t.parameters {
		example = append(example, fmt.Sprintf(`%q: "..."`, p.name))
	}
	return nil, fmt.Errorf("%w, so nothing was done; call %s with {%s}", err, t.name, strings.Join(example, ", "))
}

func (t *tool) decode(arguments json.RawMessage) (map[string]string, error) {
	var given map[string]json.RawMessage
	if len(bytes.TrimSpace(arguments)) > 0 { // models send nothing for a tool that needs nothing
		var syntax *json.SyntaxError
		if err := json.Unmarshal(arguments, &given); errors.As(err, &syntax) {
			return nil, fmt.Errorf("the arguments are not valid JSON (%w, at byte %d)", err, syntax.Offset)
		} else if err != nil {
			return nil, errors.New("the arguments are not a JSON object")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.ContainsFunc(t.parameters, func(p parameter) bool { return p.name == name }) {
			return nil, fmt.Errorf("there is no argument %q", termsafe.Line(name, 100))
		}
	}
	args := map[string]string{}
	for _, p := range t.parameters {
		var value *string
		switch raw, ok := given[p.name]; {
		case ok && json.Unmarshal(raw, &value) != nil:
			return nil, fmt.Errorf("the argument %q is not a string", p.name)
		case value != nil:
			args[p.name] = *value
		case !p.optional:
			return nil, fmt.Errorf("the argument %q is missing", p.name)
		}
	}
	return args, nil
}
