// Package changelist lists the changes to host folders that are pending and
// those that can be undone. Its JSON forms are those of `sable changes ls`.
package changelist

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/undo"
)

// Set is the pending changes of a sandbox.
type Set struct {
	ID        string    `json:"id"`
	Sandboxes []string  `json:"sandboxes"`
	Workspace string    `json:"workspace"`
	CreatedAt time.Time `json:"created_at"`
	State     string    `json:"state"` // pending, running or interrupted
	Changes   int       `json:"changes"`
}

// SetOf sums up a set.
func SetOf(set *review.Set) Set {
	state := "pending"
	if set.Running {
		state = "running"
	} else if set.Applying {
		state = "interrupted"
	}
	return Set{set.ID(), set.Sandboxes, string(set.Workspace), set.Created, state, len(set.Changes)}
}

// Sets returns those that can be read, oldest first, and why others cannot.
func Sets() ([]Set, error) {
	ids, failed := review.IDs()
	sets := []Set{}
	for _, id := range ids {
		set, err := review.Open(id)
		if err != nil {
			if !errors.Is(err, review.ErrSettled) {
				failed = errors.Join(failed, err)
			}
			continue
		}
		set.Close()
		sets = append(sets, SetOf(set))
	}
	slices.SortFunc(sets, func(a, b Set) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return sets, failed
}

// Change is an entry, and how the host has it now.
type Change struct {
	records.ReviewedFile
	Host string `json:"host"`
	// Missing says that the sandbox ended before the file's content was stored.
	Missing bool `json:"missing,omitempty"`
	// GitDir is set for those of git's own files that a list for people only counts.
	GitDir review.Name `json:"-"`
}

// HostState spells a state as Change.Host does.
func HostState(state review.State) string {
	return [...]string{review.Pending: "unchanged", review.Present: "same", review.Conflict: "conflict"}[state]
}

// Changes describes each of set.Changes, in their order.
func Changes(set *review.Set) ([]Change, error) {
	states, err := set.States()
	if err != nil {
		return nil, err
	}
	missing, err := set.Missing()
	if err != nil {
		return nil, err
	}
	listed := make([]Change, len(set.Changes))
	for i, c := range set.Changes {
		listed[i] = Change{ReviewedFile: File(c), Host: HostState(states[i]), Missing: missing[c]}
		if c.Flag == "" && !missing[c] {
			listed[i].GitDir = c.GitDir()
		}
	}
	return listed, nil
}

// Undoable is what can be undone of a sandbox, or of an undo.
type Undoable struct {
	ID        string    `json:"id"`
	Undid     string    `json:"undid,omitempty"`
	Workspace string    `json:"workspace"`
	CreatedAt time.Time `json:"created_at"`
	Changes   int       `json:"changes"`
	Bytes     int64     `json:"bytes"`
	Running   bool      `json:"running"`
	Evicted   bool      `json:"evicted"` // its earliest changes are no longer kept
}

// UndoableOf takes the summary of some of a sandbox's steps.
func UndoableOf(s *undo.Sandbox, summary *review.Summary) Undoable {
	listed := Undoable{s.ID, "", string(summary.Workspace), summary.Began, len(summary.Changes), s.Bytes(), s.Running, s.Evicted}
	if undid, ok := strings.CutPrefix(summary.Command, "undo "); ok {
		listed.Undid = undid
	}
	return listed
}

// Undoables returns the sandboxes and the undos that have closed steps, oldest first, and why others cannot be read.
func Undoables() ([]Undoable, error) {
	all, failed := undo.List()
	listed := []Undoable{}
	for _, s := range all {
		summary, err := review.Summarize(s.ID, s.Steps)
		if failed = errors.Join(failed, err); err == nil && !summary.Began.IsZero() {
			listed = append(listed, UndoableOf(s, summary))
		}
	}
	slices.SortFunc(listed, func(a, b Undoable) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return listed, failed
}

// File describes a change as the audit log does.
func File(c *review.Change) records.ReviewedFile {
	file := records.ReviewedFile{Type: "file"}
	file.FileChange, file.PathRaw = sable.FileChange{Path: string(c.Path), Change: c.Kind(), Flag: c.Flag}, records.Raw(string(c.Path))
	switch c.Latest().Mode.Type() {
	case fs.ModeDir:
		file.Type = "directory"
	case fs.ModeSymlink:
		file.Type = "link"
	}
	if c.New != nil {
		file.Size, file.SHA256, file.Link = c.New.Size, c.New.SHA256, string(c.New.Link)
		if file.Type != "link" {
			file.Mode = Octal(c.New.Mode)
		}
	}
	return file
}

// Octal spells the bits of a mode that a change carries.
func Octal(mode fs.FileMode) string {
	bits := uint32(mode.Perm())
	if mode&fs.ModeSticky != 0 {
		bits |= 0o1000
	}
	return fmt.Sprintf("%04o", bits)
}

// Quote quotes a name unless it can only be read as itself. The commands take a path in either form.
func Quote(name string) string {
	if quoted := strconv.Quote(name); quoted[1:len(quoted)-1] != name || strings.Contains(name, " ") {
		return quoted
	}
	return name
}
