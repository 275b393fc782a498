package headtail

import (
	"fmt"
	"strings"
)

// Shorten keeps the two ends of valid UTF-8 text, limit bytes in all, and marks
// the cut. total is the size of the stream, of which text may be only the ends.
func Shorten(text string, limit int, total int64) string {
	if len(text) <= limit {
		return text
	}
	head, tail := strings.ToValidUTF8(text[:limit/2], ""), strings.ToValidUTF8(text[len(text)-limit/2:], "")
	if total <= int64(limit) { // text grew when its invalid bytes were replaced
		total = int64(len(text))
	}
	return fmt.Sprintf("%s\n[... %d bytes cut ...]\n%s", head, total-int64(len(head)+len(tail)), tail)
}
