package console

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/host/changelist"
	"github.com/sable/sable/internal/host/changeview"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/review/gitpatch"
	"github.com/sable/sable/internal/host/undo"
	"github.com/sable/sable/internal/workspace/policy"
)

// These routes read host folders, so only the log's owner has them. None changes a folder.

// maxListed is how many changes are named. The others are counted by folder.
const maxListed = 1000

// listChanges returns all that `sable changes ls` does.
func (c *Console) listChanges(context.Context, *Request) (any, error) {
	pending, err1 := changelist.Sets()
	undoable, err2 := changelist.Undoables()
	return map[string]any{"pending": pending, "undoable": undoable, "error": flagMessage(errors.Join(err1, err2))}, nil
}

// flagMessage names options as the command line does.
func flagMessage(err error) string {
	if err == nil {
		return ""
	}
	return errdefs.Spelling(config.Flag).Message(err)
}

// fileList has the names of a result's fields, so that the page lays both out alike.
type fileList struct {
	Files   []listedFile       `json:"files"`
	Summary *sable.FileSummary `json:"file_summary,omitempty"`
}

type listedFile struct {
	changelist.Change
	Name     review.Name `json:"name"`     // for changeDiff; it is exact, whatever bytes it has
	Argument string      `json:"argument"` // for a command
}

// shorten keeps the changes that matter most. A folder that only holds other changes is left out.
func shorten(changes []changelist.Change) fileList {
	var all sable.Result
	byPath := map[string]changelist.Change{}
	for i, c := range changes {
		holdsNext := i+1 < len(changes) && strings.HasPrefix(changes[i+1].Path, c.Path+"/")
		if c.Type != "directory" || !holdsNext || c.Change == "modified" || c.Flag == review.FlagGit {
			all.Files, byPath[c.Path] = append(all.Files, c.FileChange), c
		}
	}
	changeview.Shorten(&all, maxListed)
	list := fileList{Files: []listedFile{}, Summary: all.FileSummary}
	for _, file := range all.Files {
		list.Files = append(list.Files, listedFile{byPath[file.Path], review.Name(file.Path), changelist.Quote(file.Path)})
	}
	return list
}

type pendingChanges struct {
	changelist.Set
	fileList
	GitsOwn int `json:"gits_own"` // how many entries are only counted, such as objects
}

type undoableChanges struct {
	changelist.Undoable
	fileList
	Call   string       `json:"call,omitempty"`   // if only one was asked for
	Beside []string     `json:"beside,omitempty"` // the calls that are undone with it
	Calls  []changeCall `json:"calls"`            // all of the sandbox's that changed something
	Open   bool         `json:"open"`             // more changes are being made, which cannot be undone yet
}

type changeCall struct {
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
}

// changesOf returns what is pending and what can be undone of the sandbox or the call "id".
func (c *Console) changesOf(log *auditlog.Reader, r *Request) (any, error) {
	id := r.Query.Get("id")
	if len(id) < minPrefix {
		return nil, api.InvalidRequest.Errorf("that is too short for an id; give at least %d characters of one", minPrefix)
	}
	pending, err1 := pendingOf(id)
	undoable, err2 := undoableOf(id)
	logged := false
	if log != nil {
		found, _ := log.Matches("", id) // it only decides whether there is a link
		logged = len(found) == 1
	}
	return map[string]any{"pending": pending, "undoable": undoable, "logged": logged, "error": flagMessage(errors.Join(err1, err2))}, nil
}

func openPending(sandbox string) (*review.Set, error) {
	id, err := review.Resolve(sandbox)
	if err != nil {
		return nil, err
	}
	return review.Open(id)
}

func pendingOf(sandbox string) (*pendingChanges, error) {
	set, err := openPending(sandbox)
	if errors.Is(err, review.ErrSettled) || errors.Is(err, review.ErrNoSet) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer set.Close()
	changes, err := changelist.Changes(set)
	if err != nil {
		return nil, err
	}
	changes = slices.DeleteFunc(changes, func(c changelist.Change) bool { return c.GitDir != "" })
	return &pendingChanges{changelist.SetOf(set), shorten(changes), len(set.Changes) - len(changes)}, nil
}

func undoableOf(id string) (*undoableChanges, error) {
	steps, err := review.FindSteps(id)
	if errors.Is(err, review.ErrNothingKept) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	summary, err := review.Summarize(steps.ID, steps.Chosen)
	if err != nil {
		return nil, err
	}
	past, err := steps.Look(nil)
	if err != nil {
		return nil, err
	}
	defer past.Close()
	changes := make([]changelist.Change, len(summary.Changes))
	for i, change := range summary.Changes {
		changes[i].ReviewedFile = changelist.File(change)
		changes[i].SHA256 = "" // a short secret can be found from its hash
	}
	out := &undoableChanges{Undoable: changelist.UndoableOf(steps.Sandbox, summary), fileList: shorten(changes), Call: steps.Call, Beside: steps.Beside}
	for i := range out.Files {
		out.Files[i].Host = changelist.HostState(past.State(out.Files[i].Name))
	}
	out.Open = slices.ContainsFunc(steps.Chosen, func(step undo.Step) bool { return step.Open })
	out.Calls = []changeCall{}
	for call, began := range steps.Calls() {
		out.Calls = append(out.Calls, changeCall{call, began})
	}
	return out, nil
}

// changeDiff compares the two versions of the entry "name", among the pending changes of "id", or with "undo" among those that can be undone.
func (c *Console) changeDiff(log *auditlog.Reader, r *Request) (any, error) {
	var name review.Name
	if name.UnmarshalText([]byte(r.Query.Get("name"))) != nil || name == "" {
		return nil, api.InvalidRequest.Errorf("that is not the name of a change; load the list of changes again")
	}
	var d difference
	note := "not shown: "
	show := func(old, now *gitpatch.Side) error {
		note = ""
		return d.compare(string(name), old, now)
	}
	sides := pendingSides
	if r.Query.Has("undo") {
		sides = func(id string, name review.Name, show showSides) (lacking, err error) {
			return pastSides(log, id, name, show)
		}
	}
	lacking, err := sides(r.Query.Get("id"), name, show)
	if errors.Is(err, review.ErrSettled) {
		return nil, api.Conflict.Errorf("these changes have been applied or discarded; load the page again")
	} else if err != nil {
		return nil, api.Conflict.Errorf("%s", flagMessage(err))
	}
	if lacking != nil {
		d.Notes = append(d.Notes, note+lacking.Error())
	}
	return &d, nil
}

type showSides = func(old, now *gitpatch.Side) error

func pendingSides(id string, name review.Name, show showSides) (lacking, err error) {
	set, err := openPending(id)
	if err != nil {
		return nil, err
	}
	defer set.Close()
	return set.Sides(name, show)
}

func pastSides(log *auditlog.Reader, id string, name review.Name, show showSides) (lacking, err error) {
	steps, err := review.FindSteps(id)
	if err != nil {
		return nil, err
	}
	// What the sandbox hid is known only from its record.
	var opened records.Opened
	if log != nil {
		first, err := next(log, steps.Origin(), 0)
		if err != nil {
			return nil, err
		}
		if first != nil && first.Kind == records.KindOpened {
			_ = json.Unmarshal(first.Body, &opened) // the defaults hold all the same
		}
	}
	past, err := steps.Look(append(policy.DefaultHide(), opened.Hide...))
	if err != nil {
		return nil, err
	}
	defer past.Close()
	return past.Sides(name, show)
}
