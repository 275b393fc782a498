package termsafe

import (
	"regexp"
	"strings"
	"sync"
)

// styling matches the sequences that colour text, move the cursor or erase, choose a character set, or wrap a link or a title.
var styling = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b(\[[0-?]{0,64}[ -/]?[@-~]|[()][0-B]|\][0-9]+;[^\x07\x1b\n]*(\x07|\x1b\\))`)
})

// Unstyled drops the sequences with which programs style their output for a terminal. What is left still needs [Text].
func Unstyled(s string) string {
	if !strings.Contains(s, "\x1b") {
		return s
	}
	return styling().ReplaceAllString(s, "")
}
