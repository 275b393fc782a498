package service

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
)

// Each server has a folder, SABLE_HOME/servers/v1-RANDOM, with an empty file
// named for each sandbox whose audit records are still open. It keeps the lock
// file there locked, so whoever can take the lock knows that the server is gone.
const (
	journalPrefix = "v1-"
	lockFile      = "lock"
	killed        = "the server was killed, or the machine stopped, and the sandbox ended with it"
)

// journal is a Recorder that notes which sandboxes are open, and passes all on.
type journal struct {
	sable.Recorder
	dir  string
	lock *os.File
}

// openJournal first closes the records of servers that are gone.
func openJournal(next sable.Recorder, log *slog.Logger) (*journal, error) {
	parent, err := statedir.Dir("servers")
	if err != nil {
		return nil, err
	}
	others, _ := os.ReadDir(parent)
	for _, other := range others {
		if strings.HasPrefix(other.Name(), journalPrefix) {
			if err := recoverJournal(filepath.Join(parent, other.Name()), log); err != nil {
				log.Error("the audit records of a killed server could not be closed; the next start tries again", "error", err)
			}
		}
	}
	j := &journal{Recorder: next, dir: filepath.Join(parent, journalPrefix+rand.Text())}
	if j.lock, err = lockfile.Own(filepath.Join(j.dir, lockFile)); err != nil {
		return nil, journalError(err)
	}
	return j, nil
}

func journalError(err error) error {
	return errdefs.Unavailablef("cannot note which sandboxes are open: %w; make SABLE_HOME writable, or free some space", err)
}

func (j *journal) Record(ctx context.Context, e *sable.Event) error {
	if e.Kind == sable.EventOpened {
		if err := os.WriteFile(filepath.Join(j.dir, e.SandboxID), nil, 0o600); err != nil {
			return journalError(err)
		}
	}
	err := j.Recorder.Record(ctx, e)
	if e.Kind == sable.EventClosed && err == nil || e.Kind == sable.EventOpened && err != nil {
		_ = os.Remove(filepath.Join(j.dir, e.SandboxID)) // one that stays is found to be closed later
	}
	return err
}

// close leaves the folder for the next start if a sandbox's end could not be recorded.
func (j *journal) close() {
	if j != nil && j.lock != nil {
		lockfile.RemoveWithFolder(j.lock)
		j.lock = nil
	}
}

func recoverJournal(dir string, log *slog.Logger) error {
	held, err := lockfile.TryLock(filepath.Join(dir, lockFile))
	if errors.Is(err, lockfile.ErrLocked) || errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer held.Close()
	open, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	logDir, err := auditlog.Dir()
	if err != nil {
		return err
	}
	writer := auditlog.NewWriter(logDir)
	defer writer.Close()
	for _, marker := range open {
		if marker.Name() == lockFile {
			continue
		}
		entries, err := missingRecords(marker.Name())
		if err == nil && len(entries) > 0 {
			log.Warn("closing the audit records of a sandbox whose server was killed", "tenant", entries[0].Tenant, "sandbox", marker.Name())
			err = writer.Append(entries...).Wait()
		}
		if err == nil {
			err = os.Remove(filepath.Join(dir, marker.Name()))
		}
		if err != nil {
			return err
		}
	}
	lockfile.RemoveWithFolder(held)
	return nil
}

// missingRecords returns a failure for each unfinished call of a sandbox, and then its end.
func missingRecords(id string) (entries []auditlog.Entry, err error) {
	var last *auditlog.Record
	closed, unfinished := false, map[string]bool{}
	err = eachRecord(auditlog.Filter{Sandbox: id}, func(r *auditlog.Record) error {
		last = r
		switch r.Kind {
		case records.KindCall:
			unfinished[r.Call] = true
		case records.KindResult:
			delete(unfinished, r.Call)
		case records.KindClosed:
			closed = true
		}
		return nil
	})
	if err != nil || last == nil {
		return nil, err
	}
	add := func(kind, call, status string, body any) {
		text, _ := auditlog.Marshal(body) // its types cannot fail
		entries = append(entries, auditlog.Entry{Kind: kind, Tenant: last.Tenant, Sandbox: id, Call: call, Status: status, Body: text})
	}
	for _, call := range slices.Sorted(maps.Keys(unfinished)) {
		add(records.KindResult, call, records.StatusFailed, records.Result{Error: killed, Streams: map[string]records.Sum{}})
	}
	if !closed {
		add(records.KindClosed, "", "", records.Closed{Closure: sable.Closure{Reason: reasonCrash, Detail: "the sandbox ended with its server"}, Error: killed})
	}
	return entries, nil
}
