package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/sable/sable/internal/base/cleanup"
)

// scopeTimeout bounds the wait for systemd.
const scopeTimeout = 10 * time.Second

func systemdRuns() bool { return exists("/run/systemd/system") }

// adopt makes the cgroups around a process that is running already.
func (g *Group) adopt(ctx context.Context, pid int) error {
	base, err := g.askForScope(ctx, cleanup.Prefix+g.request.ID+".scope", pid)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil:
		// The scope must be empty of processes before its children can be limited.
		holding := filepath.Join(base, leaf)
		if err := errors.Join(os.Mkdir(holding, 0o755), write(holding, "cgroup.procs", strconv.Itoa(pid)), enable(base)); err != nil {
			return err
		}
	default:
		base, g.scoped = g.findBaseV2(ownCgroups()[""], true), false
		if base == "" {
			g.Why = "no cgroup is delegated to this user, and " + err.Error()
			return nil //nolint:nilerr // the caller holds the limits another way, and reports it
		}
	}
	if err := g.makeV2(base); err != nil {
		return err
	}
	return g.Admit(pid, false)
}

// serverBaseV2 returns a cgroup that is this process's to divide, or "". A server
// that was started from a login has none, so it asks systemd for a scope and moves
// there. A service must stay in its unit, and no process may move out from under a memory limit.
func serverBaseV2(ctx context.Context, own, name string, startScope ScopeStarter) string {
	g := &Group{request: Request{StartScope: startScope}}
	if base := g.findBaseV2(own, false); base != "" {
		return base
	}
	if filepath.Ext(own) == ".scope" && OwnMemory().Total == MachineMemory() {
		if scope, err := g.askForScope(ctx, name+".scope", os.Getpid()); err == nil {
			return g.findBaseV2(scope, true)
		}
	}
	return ""
}

// askForScope has systemd put a process in a new delegated scope, and returns its folder.
func (g *Group) askForScope(ctx context.Context, unit string, pid int) (string, error) {
	uid := strconv.Itoa(os.Geteuid())
	socket := "/run/systemd/private"
	if uid != "0" {
		socket = cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), "/run/user/"+uid) + "/systemd/private"
	}
	if g.request.StartScope == nil || !mayWrite(socket) {
		return "", errors.New("no systemd manager runs for it")
	}
	ctx, cancel := context.WithTimeout(ctx, scopeTimeout)
	defer cancel()
	if err := g.request.StartScope(ctx, socket, uid, unit, pid); err != nil {
		return "", fmt.Errorf("systemd gave no scope: %w", err)
	}
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if dir := locate(read("/proc/"+strconv.Itoa(pid)+"/cgroup"), mountTable())[""]; filepath.Base(dir) == unit {
			return dir, nil
		}
	}
	return "", errors.New("systemd did not start the scope that it accepted")
}
