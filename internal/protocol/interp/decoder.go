package interp

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"
)

// What a Decoder keeps. The drivers cut their reports to fit one line.
const (
	maxLine    = 12 << 20 // bytes in one report
	maxBytes   = 24 << 20 // bytes in all results together
	maxResults = 10_000   // results, not counting the main one

	maxFormats = 32
	maxMIME    = 255
	maxDepth   = 64
	// formatCost is what a format counts for beside its bytes, so that many tiny ones are bounded too.
	formatCost = 128
)

// Result is one value that the code displayed, by MIME type. Each value is valid JSON in valid UTF-8.
type Result struct {
	Main bool
	Data map[string]json.RawMessage
}

// Error is the exception that ended the code.
type Error struct {
	Name, Value, Traceback string
}

// Decoder collects the reports of one script or cell from hostile bytes. Lines that are not reports are skipped.
// The zero value is ready to use. It is not safe for concurrent use.
type Decoder struct {
	Results   []Result // in order; at most one is Main
	Error     *Error   // the last one reported, or nil
	Truncated bool     // a result was cut or left out
	// ErrorTruncated says that a part of Error was cut.
	ErrorTruncated bool

	line     []byte
	skipping bool // the current line is too long
	size     int
	others   int
	hasMain  bool
}

// Write takes any chunk of the stream, and never fails.
func (d *Decoder) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		part, after, whole := bytes.Cut(rest, []byte{'\n'})
		rest = after
		if len(d.line)+len(part) > maxLine {
			d.line, d.skipping, d.Truncated = nil, true, true
		}
		if !d.skipping {
			d.line = append(d.line, part...)
		}
		if whole {
			d.decode(d.line)
			d.line, d.skipping = d.line[:0], false
		}
	}
	return len(p), nil
}

// Unfinished reports whether the stream so far ends within a report, as when the code is killed while it sends one.
func (d *Decoder) Unfinished() bool { return len(d.line) > 0 && d.line[0] == '{' }

// Rest ends a decoder in mid-stream, and returns one that goes on with the report that is arriving.
func (d *Decoder) Rest() Decoder {
	rest := Decoder{line: d.line, skipping: d.skipping}
	d.line, d.skipping = nil, false
	return rest
}

func (d *Decoder) decode(line []byte) {
	if len(line) == 0 || line[0] != '{' {
		return
	}
	if !utf8.Valid(line) {
		line = bytes.ToValidUTF8(line, []byte("\uFFFD"))
	}
	var report struct {
		Type, Name, Value, Traceback string
		Main, Cut                    bool
		Data                         json.RawMessage
	}
	if json.Unmarshal(line, &report) != nil {
		d.Truncated = true // an interrupt cut it short, or it nests too deeply to parse
		return
	}
	switch report.Type {
	case "result":
		d.add(report.Main && !d.hasMain, report.Data)
	case "error":
		d.Error, d.ErrorTruncated = &Error{report.Name, report.Value, report.Traceback}, report.Cut
	case "truncated":
		d.Truncated = true
	}
}

// add keeps those formats of a result that fit. It walks the object, since unmarshalling a million keys would build them all.
func (d *Decoder) add(main bool, object []byte) {
	dec := json.NewDecoder(bytes.NewReader(object))
	if open, _ := dec.Token(); open != json.Delim('{') {
		return
	}
	if !main && d.others == maxResults {
		d.Truncated = true
		return
	}
	data := map[string]json.RawMessage{}
	for n := 0; dec.More(); n++ {
		if n == maxFormats {
			d.Truncated = true
			break
		}
		key, _ := dec.Token()
		mime, _ := key.(string)
		var value json.RawMessage
		if dec.Decode(&value) != nil {
			return
		}
		size := len(mime) + len(value) + formatCost
		if len(mime) > maxMIME || d.size+size > maxBytes || tooDeep(value) {
			d.Truncated = true
			continue
		}
		d.size += size
		data[mime] = value
	}
	if len(data) == 0 {
		return
	}
	if main {
		d.hasMain = true
	} else {
		d.others++
	}
	d.Results = append(d.Results, Result{main, data})
}

// tooDeep reports whether valid JSON nests further than the parsers of Sable's clients can be trusted to follow.
func tooDeep(value []byte) bool {
	depth, quoted := 0, false
	for i := 0; i < len(value); i++ {
		switch c := value[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '[' || c == '{':
			depth++
			if depth > maxDepth {
				return true
			}
		case c == ']' || c == '}':
			depth--
		}
	}
	return false
}
