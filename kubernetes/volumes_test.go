package kubernetes

import (
	"maps"
	"testing"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/mounts"
)

func TestTheWorkspaceAndWhatIsInItAreAtTheAliasToo(t *testing.T) {
	plan := &backend.Plan{Memory: 512 << 20, Disk: 1 << 20, Mounts: []mounts.Mount{
		{Request: mounts.Request{Guest: "/data"}, Dir: true},
		{Request: mounts.Request{Guest: "/workspace"}, Dir: true, Alias: "/src/app"},
		{Request: mounts.Request{Guest: "/workspace/inner"}, Dir: true},
	}}
	var v volumes
	if err := v.addFolders(plan, firstUID); err != nil {
		t.Fatal(err)
	}
	places := map[string]string{} // by the part of the volume
	for _, m := range v.codeMounts {
		if m.Name == "copies" {
			places[m.SubPath] += m.MountPath + " "
		}
	}
	got := map[string]bool{}
	for _, all := range places {
		got[all] = true
	}
	if !maps.Equal(got, map[string]bool{"/data ": true, "/workspace /src/app ": true, "/workspace/inner /src/app/inner ": true}) {
		t.Errorf("got %q", places)
	}
}
