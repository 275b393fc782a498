package gate

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestAFileThatIsReplacedAgainAndAgainTakesNoMoreMemory(t *testing.T) {
	s := (&gate{}).newStep(nil)
	original := s.fileOf(&stat{key: key{ino: 1}, mode: unix.S_IFREG}, true)
	made, saved := &change{now: s.fileOf(&stat{key: key{ino: 2}}, false)}, &change{}
	s.changes[dirKey{rel: "made"}], s.changes[dirKey{rel: "saved"}] = made, saved
	for i := range int64(10_000) {
		saved.now = s.fileOf(&stat{key: key{ino: 3, born: i}}, false)
	}
	if len(s.files) > 2000 || s.files[original.key] != original || s.files[made.now.key] != made.now {
		t.Errorf("the step knows %d files, or has lost one that counts", len(s.files))
	}
}
