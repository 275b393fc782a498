package batch

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sable/sable/internal/api"
)

const maxIDBytes = 1024

// job is a line that was understood.
type job struct {
	line int
	id   json.RawMessage // as it was written
	key  key
	hash string // of all but the id
	run  *api.Run
}

// key stands for an id, so that each costs the same few bytes to remember.
type key [16]byte

// keyOf gives one key to every spelling of an id. "1" and 1 are two ids.
func keyOf(id json.RawMessage) (key, error) {
	var text string
	switch {
	case len(id) == 0:
		return key{}, errors.New(`the job has no "id"; give each a string or a number of its own`)
	case len(id) > maxIDBytes:
		return key{}, fmt.Errorf("the id is longer than %d bytes; give a shorter one", maxIDBytes)
	case id[0] == '"' && json.Unmarshal(id, &text) == nil:
		text = `"` + text
	case id[0] == '-' || '0' <= id[0] && id[0] <= '9':
		// Whole numbers stay as they are, since a float cannot tell long ones apart.
		text = string(id)
		if strings.ContainsAny(text, ".eE") {
			if n, err := strconv.ParseFloat(text, 64); err == nil {
				text = strconv.FormatFloat(n, 'f', -1, 64)
			}
		}
	default:
		return key{}, fmt.Errorf("the id is %.40s; give a string or a number", id)
	}
	sum := sha256.Sum256([]byte(text))
	return key(sum[:len(key{})]), nil
}

// parse always returns a job, with its id if that much was understood.
func parse(l line) (*job, error) {
	j := &job{line: l.number}
	switch {
	case l.tooLong:
		return j, fmt.Errorf("the line is longer than %d MiB; mount large data with -v", api.MaxBody>>20)
	case !utf8.Valid(l.text): // the decoder would change such bytes in the code, and not say so
		return j, errors.New("the line is not UTF-8; save the file as UTF-8, and put raw bytes in stdin_base64 or content_base64")
	case l.text[0] == '[':
		return j, errors.New("the line is an array; write one object on each line, as `jq -c '.[]'` does")
	case l.text[0] != '{':
		return j, errors.New(`the line is not a JSON object; write one such as {"id": 1, "code": "print(1)"} on each line`)
	}
	var head struct {
		ID json.RawMessage `json:"id"`
	}
	if err := json.Unmarshal(l.text, &head); err != nil {
		if bytes.Contains(l.text, []byte("}\r{")) {
			return j, errors.New("lines end in a bare CR; end them with LF or CRLF")
		}
		return j, fmt.Errorf("the line is not JSON (%w); write one whole object on each line, as `jq -c .` does", err)
	}
	var err error
	if j.key, err = keyOf(head.ID); err != nil {
		return j, err
	}
	j.id = head.ID
	if j.run, err = api.DecodeRun(l.text, "id"); err != nil {
		return j, fmt.Errorf("%w; a job has an id and the fields of POST /v1/run, which `sable batch --help` lists", err)
	}
	if len(j.run.Options)+len(j.run.HostEnv) > 0 {
		return j, errors.New("a job cannot have options or host_env; give sandbox flags to `sable batch` itself")
	}
	j.hash, err = hashOf(l.text)
	return j, err
}

// hashOf gives one hash to a job, whatever its id, its spacing and the order of its fields.
func hashOf(text []byte) (string, error) {
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&fields); err != nil {
		return "", err
	}
	delete(fields, "id")
	hash := sha256.New()
	err := json.NewEncoder(hash).Encode(fields)
	return hex.EncodeToString(hash.Sum(nil)[:8]), err
}

// locate puts the job's line and id before err.
func (j *job) locate(err error) error {
	if j.id == nil {
		return fmt.Errorf("line %d: %w", j.line, err)
	}
	return fmt.Errorf("line %d: id %.80s: %w", j.line, j.id, err)
}
