package cli

import (
	"testing"

	"github.com/sable/sable"
)

func TestMissedPathsAreNamed(t *testing.T) {
	result := &sable.Result{Files: []sable.FileChange{
		{Path: "app/.env", Change: "deleted", Flag: "not_copied"}, {Path: "fine", Change: "created"}, {Path: "a\x1b", Change: "modified", Flag: "conflict"},
	}}
	if got := missedPaths(result); got != `not_copied: deleted app/.env; conflict: modified "a\x1b"` {
		t.Errorf("got %q", got)
	}
}
