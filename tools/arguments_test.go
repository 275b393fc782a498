package tools

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestArgumentsOfEachKind(t *testing.T) {
	tool := &tool{name: "t", parameters: []parameter{
		{name: "s"},
		{name: "i", kind: kindInteger, optional: true},
		{name: "n", kind: kindNumber, optional: true},
		{name: "b", kind: kindBoolean, optional: true},
	}}
	for _, raw := range []string{
		`{"s": "7", "i": 2, "n": 0.5, "b": true}`,
		`{"s": "7", "i": 2.0, "n": 5e-1, "b": "True"}`,
		`{"s": "7", "i": "2", "n": "0.5", "b": "true"}`,
	} {
		in, err := tool.parse(json.RawMessage(raw))
		if err != nil || in.text("s") != "7" || in.integer("i") != 2 || in.number("n") != 0.5 || !in.boolean("b") {
			t.Errorf("%s: got %v, %v", raw, in, err)
		}
	}
	if in, err := tool.parse(json.RawMessage(`{"s": "", "i": null, "n": 0}`)); err != nil || in.has("i") || in.has("b") || !in.has("n") || !in.has("s") {
		t.Errorf("got %v, %v", in, err)
	}
	for raw, want := range map[string]string{
		`{"s": 7}`:               `"s" is not a string, so nothing was done; call t with {"s": "..."}, and add "i": 1 or "n": 1 or "b": true if needed`,
		`{"s": "", "i": 1.5}`:    `"i" is not a whole number`,
		`{"s": "", "i": 1e30}`:   `"i" is not a whole number`,
		`{"s": "", "n": "5s"}`:   `"n" is not a number`,
		`{"s": "", "n": "null"}`: `"n" is not a number`,
		`{"s": "", "n": 1e999}`:  `"n" is not a number`,
		`{"s": "", "b": 1}`:      `"b" is not true or false`,
	} {
		if _, err := tool.parse(json.RawMessage(raw)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", raw, err, want)
		}
	}
}
