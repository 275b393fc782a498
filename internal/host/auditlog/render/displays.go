package render

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/sable/sable"
)

// fileTypes are the formats that a display can be saved in, the best first.
var fileTypes = []struct {
	mime, extension string
	base64          bool
}{
	{"image/png", "png", true}, {"image/jpeg", "jpg", true}, {"image/gif", "gif", true}, {"image/webp", "webp", true},
	{"application/pdf", "pdf", true}, {"image/svg+xml", "svg", false}, {"text/html", "html", false},
	{"text/markdown", "md", false}, {"text/latex", "tex", false},
}

// IsRich reports whether a display has more than the plain text that a terminal can show.
func IsRich(d sable.Display) bool {
	_, hasText := d.Data["text/plain"]
	return len(d.Data) > 1 || len(d.Data) == 1 && !hasText
}

// FileOf returns a display's best format as the extension and the content of a file.
// A display with no format that has a file type of its own is given whole, as JSON.
func FileOf(d sable.Display) (extension string, content []byte) {
	for _, t := range fileTypes {
		var text string
		switch raw := d.Data[t.mime]; {
		case t.base64 && json.Unmarshal(raw, &content) == nil && len(content) > 0:
			return t.extension, content
		case !t.base64 && json.Unmarshal(raw, &text) == nil && text != "":
			return t.extension, []byte(text)
		}
	}
	content, _ = json.Marshal(d.Data) // each value was decoded from JSON
	return "json", content
}

// displays shows the text of a result's displays, and says how to get the rest.
func (p *Printer) displays(call string, displays []sable.Display) {
	for _, display := range displays {
		var text string
		_ = json.Unmarshal(display.Data["text/plain"], &text) // it may have none
		p.optional("display", slices.Sorted(maps.Keys(display.Data))...)
		p.quote([]byte(text))
	}
	if slices.ContainsFunc(displays, IsRich) {
		p.detail("(`sable audit save %s` writes the displays to files)", call)
	}
}
