package journal

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/base/lockfile"
)

// Complete ends the log of a step whose writer was killed, with the Left records that it lacks and the room that it takes.
// It replaces the log at once, since a part of that would move the modification time by which the rest is judged.
func Complete(step string, left []Record, room int64) error {
	name := filepath.Join(step, LogName)
	text, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	log := bytes.NewBuffer(text[:bytes.LastIndexByte(text, '\n')+1])
	lines := json.NewEncoder(log)
	for _, r := range left {
		_ = lines.Encode(r) // its types cannot fail
	}
	_ = lines.Encode(Record{Op: End, Bytes: room + int64(log.Len()-len(text))})
	return lockfile.Replace(name, name+".new", log.Bytes())
}
