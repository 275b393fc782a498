// Package layer is the stored form of the changes that the gate keeps from a host folder.
//
// A layer is a sparse copy of the folder, and a list of the paths that it covers, each with what the host had there.
// A covered path that the copy lacks has been deleted. Every folder above a covered path is covered too. What lies in the copy
// beneath a folder that the host never had need not be listed.
package layer

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/journal"
)

// Files names the copy for the folder of the given index, in the folder that holds a sandbox's layers.
func Files(folder int) string { return strconv.Itoa(folder) }

func logName(folder int) string { return Files(folder) + ".log" }

// Origins maps each covered path to the host's entry when it was covered, which is nil if the code saw none.
type Origins map[string]*journal.Entry

// line is one change to the Origins.
type line struct {
	Path protocol.Text  `json:"path"`
	Old  *journal.Entry `json:"old,omitzero"`
	Drop bool           `json:"drop,omitzero"` // the path is no longer covered
	To   protocol.Text  `json:"to,omitzero"`   // the host's folder has moved there, with all that it holds
}

func (o Origins) apply(l line) {
	from := string(l.Path)
	switch {
	case l.Drop:
		delete(o, from)
	case l.To != "":
		moved := Origins{}
		for rel, old := range o {
			if rest, ok := strings.CutPrefix(rel, from); ok && (rest == "" || rest[0] == '/') {
				moved[string(l.To)+rest] = old
				delete(o, rel)
			}
		}
		maps.Copy(o, moved)
	default:
		o[from] = l.Old
	}
}

// Read returns a folder's origins. A line that a crash has cut short describes a change that was not made.
func Read(layers *os.Root, folder int) (Origins, error) {
	data, err := layers.ReadFile(logName(folder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	origins := Origins{}
	for text := range bytes.Lines(data) {
		var l line
		if json.Unmarshal(text, &l) == nil {
			origins.apply(l)
		}
	}
	return origins, nil
}

// Log keeps a folder's origins on the disk. It makes no file until the first change.
type Log struct {
	Origins
	layers *os.Root
	folder int
	file   *os.File
	held   *os.File
}

// Open goes on from what an earlier sandbox has left.
func Open(layers *os.Root, folder int) (*Log, error) {
	origins, err := Read(layers, folder)
	held, _ := hold(layers) // a file system without locks would not have let the set be made
	return &Log{Origins: origins, layers: layers, folder: folder, held: held}, err
}

// Close ends the use of the layer.
func (l *Log) Close() {
	l.file.Close()
	l.held.Close()
}

// Cover notes what the host has at a path.
func (l *Log) Cover(rel string, old *journal.Entry) error {
	return l.write(line{Path: protocol.Text(rel), Old: old})
}

// Drop lets the host's entry show again.
func (l *Log) Drop(rel string) error { return l.write(line{Path: protocol.Text(rel), Drop: true}) }

// Move follows a rename of a folder on the host.
func (l *Log) Move(from, to string) error {
	return l.write(line{Path: protocol.Text(from), To: protocol.Text(to)})
}

func (l *Log) write(change line) (err error) {
	if l.file == nil {
		if l.file, err = l.layers.OpenFile(logName(l.folder), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
			return err
		}
	}
	text, _ := json.Marshal(change) // its types cannot fail
	// The line break comes first, so that it also ends a line that a full disk has cut short.
	if _, err := l.file.Write(append([]byte{'\n'}, text...)); err != nil {
		return err
	}
	l.apply(change)
	return nil
}
