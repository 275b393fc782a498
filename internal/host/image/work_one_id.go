package image

import (
	"encoding/json"
	"slices"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/build"
)

// An image that was built with one user id serves for a writable root where it was built, since every user is root there too.
// It goes nowhere else.
const oneIDNote = "it was built with one user id, so it lacks any change of owner that its commands made"

var errOneID = errdefs.Invalidf("%s; get subordinate ids in /etc/subuid and /etc/subgid, and build it again", oneIDNote)

// hasOneID reports whether that holds for any step in an image's history, those of its base included.
func hasOneID(config []byte) bool {
	type line struct{ Comment string }
	var whole struct{ History []line }
	_ = json.Unmarshal(config, &whole) // parseConfig has checked it
	return slices.Contains(whole.History, line{build.OneIDComment})
}
