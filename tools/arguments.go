package tools

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/termsafe"
)

// parameter is one argument of a tool.
type parameter struct {
	name, description string
	kind              kind // the default is kindString
	optional          bool
	ofRoot            bool // it is offered only with a writable root
}

// kind is a type of JSON Schema.
type kind string

const (
	kindString  kind = "string"
	kindInteger kind = "integer"
	kindNumber  kind = "number"
	kindBoolean kind = "boolean"
)

// input holds the checked arguments of a call. One that was left out reads as its kind's zero.
type input map[string]any

func (in input) has(name string) bool       { return in[name] != nil }
func (in input) text(name string) string    { v, _ := in[name].(string); return v }
func (in input) integer(name string) int64  { return int64(in.number(name)) }
func (in input) number(name string) float64 { v, _ := in[name].(float64); return v }
func (in input) boolean(name string) bool   { v, _ := in[name].(bool); return v }

// schema is the JSON Schema of what parse accepts, in a sandbox like f's.
func (t *tool) schema(f *facts) json.RawMessage {
	type property struct {
		Type        kind   `json:"type"`
		Description string `json:"description,omitempty"`
	}
	schema := struct {
		Type       string              `json:"type"`
		Properties map[string]property `json:"properties"`
		Required   []string            `json:"required"`
		Additional bool                `json:"additionalProperties"`
	}{Type: "object", Properties: map[string]property{}, Required: []string{}}
	for _, p := range f.parameters(t) {
		schema.Properties[p.name] = property{cmp.Or(p.kind, kindString), p.description}
		if !p.optional {
			schema.Required = append(schema.Required, p.name)
		}
	}
	return marshal(schema)
}

// parse checks a call's arguments. An error shows the model a call that would do.
func (t *tool) parse(arguments json.RawMessage) (input, error) {
	args, err := t.decode(arguments)
	if err == nil {
		return args, nil
	}
	var required, optional []string
	for _, p := range t.parameters {
		example := fmt.Sprintf("%q: %s", p.name, p.kind.example())
		if !p.optional {
			required = append(required, example)
		} else if !p.ofRoot {
			optional = append(optional, example)
		}
	}
	remedy := fmt.Sprintf("call %s with {%s}", t.name, strings.Join(required, ", "))
	if len(optional) > 0 {
		remedy += ", and add " + strings.Join(optional, " or ") + " if needed"
	}
	return nil, fmt.Errorf("%w, so nothing was done; %s", err, remedy)
}

func (t *tool) decode(arguments json.RawMessage) (input, error) {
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
	args := input{}
	for _, p := range t.parameters {
		raw, ok := given[p.name]
		if !ok || string(raw) == "null" { // strict function calling has a model send null for what it leaves out
			if !p.optional {
				return nil, fmt.Errorf("the argument %q is missing", p.name)
			}
			continue
		}
		value, wanted := p.kind.decode(raw)
		if wanted != "" {
			return nil, fmt.Errorf("the argument %q is not %s", p.name, wanted)
		}
		args[p.name] = value
	}
	return args, nil
}

// decode returns a value of this kind, or else what raw should have been.
func (k kind) decode(raw json.RawMessage) (value any, wanted string) {
	var text string
	isText := json.Unmarshal(raw, &text) == nil
	if k == "" || k == kindString {
		if !isText {
			return nil, "a string"
		}
		return text, ""
	}
	if isText { // models often quote a number or a boolean, and "True" is Python's spelling
		raw = json.RawMessage(strings.ToLower(text))
	}
	_ = json.Unmarshal(raw, &value) // what is not JSON is of no kind
	_, isBoolean := value.(bool)
	number, isNumber := value.(float64)
	switch {
	case k == kindBoolean && !isBoolean:
		return nil, "true or false"
	case k == kindNumber && !isNumber:
		return nil, "a number"
	case k == kindInteger && (!isNumber || number != math.Trunc(number) || math.Abs(number) > 1<<53):
		return nil, "a whole number"
	}
	return value, ""
}

func (k kind) example() string {
	switch k {
	case kindInteger, kindNumber:
		return "1"
	case kindBoolean:
		return "true"
	}
	return `"..."`
}
