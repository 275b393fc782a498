package tools

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sable/sable"
)

var (
	// drawnFormat matches the MIME types that are only of use once something has drawn them.
	drawnFormat = regexp.MustCompile(`^(image/|application/(pdf|javascript|vnd\.(plotly|vega|bokeh)))`)
	drawnTag    = regexp.MustCompile(`(?i)<(script|iframe|img|svg|canvas|video|audio|object|embed)\b`)
	markup      = regexp.MustCompile(`(?is)<script\b.*?</script>|<style\b.*?</style>|<svg\b.*?</svg>|<[^>]*>`)
)

// unseen returns the text of a display that has something to look at, but no PNG or JPEG. For any other it returns "".
func unseen(d sable.Display) string {
	var plain, page string
	_ = json.Unmarshal(d.Data["text/plain"], &plain) // it may have neither
	_ = json.Unmarshal(d.Data["text/html"], &page)
	formats := slices.DeleteFunc(slices.Sorted(maps.Keys(d.Data)), func(mime string) bool { return mime == "text/plain" })
	// A value with a text of its own, such as a table or a fitted model, has scripts and icons only as ornament.
	onlyNamed := plain == "" || plain[0] == '<' && strings.HasSuffix(plain, ">") && !strings.Contains(plain, "\n")
	isDrawn := slices.ContainsFunc(formats, drawnFormat.MatchString) || onlyNamed && drawnTag.MatchString(page)
	if !isDrawn {
		return ""
	}
	note := "(you cannot see this display, which is " + strings.Join(formats, " and ") +
		"; to see a picture, display a PNG or a JPEG, or draw it with Matplotlib)"
	words := strings.Join(strings.Fields(markup.ReplaceAllString(page, " ")), " ")
	if strings.Contains(plain, words) {
		words = ""
	}
	return strings.TrimSpace(strings.TrimSpace(note+"\n"+plain) + "\n" + words)
}
