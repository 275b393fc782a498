package mcpapi

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sable/sable"
)

func TestShortListsKeepDeletionsAndDenials(t *testing.T) {
	var r sable.Result
	for i := range 99 {
		r.Files = append(r.Files, sable.FileChange{Change: "created", Path: fmt.Sprint("/workspace/a/", i)})
		r.Network = append(r.Network, sable.Connection{Host: fmt.Sprint(i, ".test"), Allowed: true})
	}
	r.Files = append(r.Files, sable.FileChange{Change: "deleted", Path: "/workspace/z"})
	r.Network = append(r.Network, sable.Connection{Host: "denied.test"})
	got := shorten(r)
	if got.Files[0].Change != "deleted" || got.Network[0].Allowed || !slices.Equal(got.Truncated, []string{"files", "network"}) {
		t.Errorf("it starts with %+v and %+v, and names %q", got.Files[0], got.Network[0], got.Truncated)
	}
	if summary := got.FileSummary; summary.Created != 99 || summary.Unlisted[0].Created != 50 {
		t.Errorf("%+v", summary)
	}
}
