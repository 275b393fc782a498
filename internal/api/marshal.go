package api

import (
	"bytes"
	"encoding/json"
)

// Marshal returns value as one line of JSON, without its end. Unlike json.Marshal it
// leaves <, > and & as they are, of which code is full.
func Marshal(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
