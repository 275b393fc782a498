package mounts

import "testing"

func TestPointsOutward(t *testing.T) {
	for target, want := range map[string]bool{
		"file": false, "./d/file": false, "..": false, "../file": false,
		"/workspace/file": true, "../..": true, "../../workspace/file": true, "link/../file": true,
	} {
		if got := PointsOutward("/workspace", "/workspace/sub/link", target); got != want {
			t.Errorf("%s: got %v", target, got)
		}
	}
}
