package mcpapi

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/host/changeview"
	"github.com/sable/sable/tools"
)

// A host that is not among textHosts may yet give the model the structured
// content, so it too must fit a context.
const (
	maxText    = 8000  // bytes of each stream, and of each text of an error or a value
	maxResults = 16000 // bytes of all displayed values together
	valueCost  = 30    // bytes of JSON around each of their formats
	maxEntries = 50    // of files, and of network
)

func result(out *tools.Output, structured bool) *mcp.CallToolResult {
	r := &mcp.CallToolResult{IsError: out.IsError, Content: []mcp.Content{&mcp.TextContent{Text: out.Text}}}
	for _, image := range out.Images {
		r.Content = append(r.Content, &mcp.ImageContent{MIMEType: image.MIMEType, Data: image.Data})
	}
	if structured && out.Result != nil {
		r.StructuredContent = struct {
			*sable.Result
			Note string `json:"note,omitempty"`
		}{shorten(*out.Result), out.Note}
	}
	return r
}

// shorten cuts a copy of a result, and names in Truncated what it cut.
func shorten(r sable.Result) *sable.Result {
	r.Truncated = slices.Clone(r.Truncated)
	cut := func(field string, was bool) {
		if was && !slices.Contains(r.Truncated, field) {
			r.Truncated = append(r.Truncated, field)
		}
	}
	text := func(field string, s *string, total int64) (was bool) {
		was = len(*s) > maxText
		*s = headtail.Shorten(*s, maxText, total)
		cut(field, was)
		return was
	}
	if text("stdout", &r.Stdout, r.StdoutBytes) {
		r.StdoutRaw = nil
	}
	if text("stderr", &r.Stderr, r.StderrBytes) {
		r.StderrRaw = nil
	}
	if r.Earlier != nil {
		e := *r.Earlier
		text("earlier", &e.Stdout, e.StdoutBytes)
		text("earlier", &e.Stderr, e.StderrBytes)
		values, dropped := shortenValues(e.Results)
		cut("earlier", dropped || e.StdoutRaw != nil || e.StderrRaw != nil)
		e.StdoutRaw, e.StderrRaw, e.Results = nil, nil, values
		r.Earlier = &e
	}
	if r.Error != nil {
		r.Error = new(*r.Error)
		text("error", &r.Error.Name, 0)
		text("error", &r.Error.Value, 0)
		text("error", &r.Error.Traceback, 0)
	}
	cut("files", changeview.Shorten(&r, maxEntries))
	if len(r.Network) > maxEntries {
		cut("network", true)
		r.Network = denialsFirst(r.Network)[:maxEntries]
	}
	var dropped bool
	r.Results, dropped = shortenValues(r.Results)
	cut("results", dropped)
	return &r
}

func denialsFirst(decisions []sable.Connection) []sable.Connection {
	denied := slices.DeleteFunc(slices.Clone(decisions), func(c sable.Connection) bool { return c.Allowed })
	allowed := slices.DeleteFunc(slices.Clone(decisions), func(c sable.Connection) bool { return !c.Allowed })
	return append(denied, allowed...)
}

// shortenValues keeps the formats that fit: plain text before all others, and
// the main value's first. Pictures are left to the image content.
func shortenValues(values []sable.Display) (kept []sable.Display, cut bool) {
	kept = make([]sable.Display, len(values))
	for i, value := range values {
		kept[i] = sable.Display{Main: value.Main, Data: map[string]json.RawMessage{}}
	}
	room := maxResults
	for _, pass := range []struct{ plain, main bool }{{true, true}, {true, false}, {false, true}, {false, false}} {
		for i, value := range values {
			for _, mime := range slices.Sorted(maps.Keys(value.Data)) {
				if value.Main != pass.main || (mime == "text/plain") != pass.plain {
					continue
				}
				data, text := value.Data[mime], ""
				if pass.plain && json.Unmarshal(data, &text) == nil && len(text) > maxText {
					data, _ = json.Marshal(headtail.Shorten(text, maxText, 0))
					cut = true
				}
				if size := len(mime) + len(data) + valueCost; size > room || strings.HasPrefix(mime, "image/") && mime != "image/svg+xml" {
					cut = true
				} else {
					kept[i].Data[mime], room = data, room-size
				}
			}
		}
	}
	return slices.DeleteFunc(kept, func(value sable.Display) bool { return len(value.Data) == 0 }), cut
}
