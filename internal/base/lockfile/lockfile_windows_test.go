package lockfile

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAFileThatIsOpenWithoutALockIsNotAbandoned(t *testing.T) {
	dir := t.TempDir()
	held, err := os.Create(filepath.Join(dir, "claim"))
	if err != nil {
		t.Fatal(err)
	}
	abandoned := func() (n int) {
		for range Abandoned(dir, "") {
			n++
		}
		return n
	}
	whileOpen := abandoned()
	held.Close()
	if afterwards := abandoned(); whileOpen != 0 || afterwards != 1 {
		t.Errorf("%d abandoned while it was open, and %d afterwards", whileOpen, afterwards)
	}
}
