package cli

import (
	"fmt"
	"slices"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/termsafe"
)

// showEarlier prints what was written outside any call. It goes to stderr, so that stdout stays the call's own.
func showEarlier(result *sable.Result, stderr *lineEnd) {
	e := result.Earlier
	if e == nil {
		return
	}
	stderr.finish()
	fmt.Fprint(stderr, termsafe.Text(e.Text()))
	if len(e.Results) > 0 {
		say(fmt.Sprintf("values were displayed outside any call (%d); `sable audit show` lists them", len(e.Results)))
	}
	if slices.Contains(result.Truncated, "earlier") {
		say("a part of the earlier output was cut")
	}
}
