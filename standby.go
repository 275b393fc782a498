package sable

import (
	"context"
	"path"
	"strings"

	"github.com/sable/sable/internal/driver"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// standBy starts Python, in a sandbox that has run nothing, to wait for the first call.
func (s *Sandbox) standBy(ctx context.Context, preload []string) error {
	forked, isForked := s.instance.(wall.Forked)
	if mount := s.writableOnPath(); mount != "" && !isForked { // a parent has no writable mount
		return fault.Invalidf("cannot preload, since Python would look in the writable mount %s, where a sandbox may have left code; mount it read-only, or take it off Python's paths", mount)
	}
	call := s.pythonAhead(driver.Standby(s.library(), preload), s.env)
	var standby wire.Standby
	if err := s.ask(ctx, &wire.Request{Op: wire.OpStandby, Call: call}, &standby); err != nil {
		return err
	}
	s.preload = preload
	if isForked {
		return forked.CheckFork(standby.PID)
	}
	return nil
}

func (s *Sandbox) pythonAhead(args []string, env map[string]string) *wire.Call {
	return &wire.Call{
		Argv: s.interpreter(Python, args), Env: s.layers.environ(env), Dir: wire.Text(s.toGuest("")), Library: string(Python),
	}
}

// writableOnPath returns a writable mount from which Python could load code as it starts, or "".
func (s *Sandbox) writableOnPath() string {
	searched := []string{"/usr", "/lib", "/etc", s.env["HOME"] + "/.local"}
	for _, name := range []string{"PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONPYCACHEPREFIX", "LD_LIBRARY_PATH", "LD_PRELOAD"} {
		if value := s.env[name]; value != "" {
			searched = append(searched, strings.Split(value, ":")...)
		}
	}
	for _, m := range s.plan.Mounts {
		for _, dir := range searched {
			if dir = s.fromGuest(path.Clean(absolute(dir))); m.Writable && (mounts.Within(dir, m.Guest) || mounts.Within(m.Guest, dir)) {
				return m.Guest
			}
		}
	}
	return ""
}
