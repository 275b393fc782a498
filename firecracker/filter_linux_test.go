package firecracker

import (
	"os"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

func TestABuildAgainstGlibcIsKnown(t *testing.T) {
	for program, want := range map[string]bool{testenv.Program(t, "bash"): true, os.Getenv("SABLE_GUEST"): false, "/etc/passwd": true} {
		if got := forGlibc(program); got != want {
			t.Errorf("%s: got %v", program, got)
		}
	}
}
