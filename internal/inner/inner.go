// Package inner is what package sable does for Sable's own skins, beyond what the library promises.
package inner

import (
	"context"
	"io"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/inner/hook"
	"github.com/sable/sable/internal/wire"
)

// Sandbox works on every back end, and is safe for concurrent use. Its file
// calls have only the code's privileges, and all that it returns is the guest's word.
type Sandbox interface {
	// Pause stops all the code where it is, and reports whether it had been
	// running. The calls' timeouts stand still. Until Resume, calls, transfers,
	// connections and signals other than SIGKILL fail with hook.ErrPaused.
	Pause(ctx context.Context) (changed bool, err error)
	Resume(ctx context.Context) (changed bool, err error)
	Paused() bool
	// Usage does not disturb the code, paused or not.
	Usage(ctx context.Context) (wire.Usage, error)
	// TrackHome has results and the recorder report the home folder's changes too. It must come before any call.
	TrackHome(ctx context.Context) error

	// PID is a command's id in the sandbox, or 0 if it could not be executed.
	PID(p *sable.Process) int
	// Cell is Run, with variables that last only as long as the cell.
	Cell(ctx context.Context, code sable.Code, passing map[string]string) (*sable.Result, error)
	// Retire waits for an interpreter's cell, and then kills it and all that it started. The next cell starts another.
	Retire(ctx context.Context, language sable.Language, interpreter string) error

	// Write is Upload, with the attributes of a wire.Detail.
	Write(ctx context.Context, path string, r io.Reader, attributes map[string]string) error
	// Stat does not follow a link that ends the path.
	Stat(ctx context.Context, path string) (wire.Entry, error)
	// Walk lists a folder to a depth, by name, with each folder before what it
	// holds. Paths are relative to it, and no link within it is followed.
	Walk(ctx context.Context, path string, depth int) ([]wire.Entry, error)
	// MakeDir makes the parents too. It fails with fs.ErrExist only if the folder is there.
	MakeDir(ctx context.Context, path string) error
	// Move renames within one file system, and makes the missing parents.
	Move(ctx context.Context, from, to string) error
	// Watch returns once the folder is watched. next waits for changes, whose paths are
	// relative to it. It must be called until it fails, which it does when ctx ends.
	Watch(ctx context.Context, path string, recursive bool) (next func() ([]wire.Entry, error), err error)
}

// Of returns the rest of a sandbox.
func Of(s *sable.Sandbox) Sandbox { return unwrap(s).(Sandbox) }

var unwrap = hook.Unwrap.(func(*sable.Sandbox) any)

var (
	// ResolveLimits fills in the defaults and checks the ranges, as sable.Open does.
	ResolveLimits = hook.ResolveLimits.(func(sable.Limits) (sable.Limits, error))
	// AddRequirements adds what pip's requirements files list to a spec that has its mounts.
	AddRequirements = hook.AddRequirements.(func(spec *sable.Spec, files []string) error)
	// AddScriptDeps adds those of the one script that a sandbox is made for, if its spec allows that, as sable.Run does.
	AddScriptDeps = hook.AddScriptDeps.(func(spec *sable.Spec, code sable.Code) error)
)
