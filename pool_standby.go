package sable

import (
	"context"
	"maps"
	"path"
	"strings"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/interp"
)

// standBy starts Python, in a sandbox that has run nothing, to wait for the first call.
// After ErrUnsupported the sandbox is whole, but has no standby: one would have changed what the code does.
func (s *Sandbox) standBy(ctx context.Context, preload []string) error {
	forked, isForked := s.instance.(backend.Forked)
	if mount := s.writableOnPath(); mount != "" && !isForked { // a zygote has no writable mount
		return errdefs.Invalidf("cannot preload, since Python would look in the writable mount %s, where a sandbox may have left code; mount it read-only, or take it off Python's paths", mount)
	}
	call := s.pythonAhead(interp.Standby(s.library(), preload))
	var standby protocol.Standby
	if err := s.guest.Ask(ctx, &protocol.Request{Op: protocol.OpStandby, Call: call}, &standby); err != nil {
		return err
	}
	s.preload = preload
	if isForked {
		return forked.CheckFork(standby.PID)
	}
	return nil
}

func (s *Sandbox) pythonAhead(args []string) *protocol.Call {
	return &protocol.Call{
		Argv: s.interpreter(Python, args), Env: s.packageLayers.environ(s.withHashSeed(nil, nil), s.env),
		Dir: protocol.Text(s.workDir("")), Library: string(Python),
	}
}

// withHashSeed adds to env the seed of the Python that runs a script or a cell, unless the user has chosen one.
//
// The seed decides the order of a set of strings, and a fork cannot change it. So that a pool changes no
// answer, that Python has one seed everywhere. It removes both variables, and what it starts has a random seed.
func (s *Sandbox) withHashSeed(env, callEnv map[string]string) map[string]string {
	_, bySpec := s.env["PYTHONHASHSEED"]
	_, byCall := callEnv["PYTHONHASHSEED"]
	if bySpec || byCall || s.randomHashSeed {
		return env
	}
	seeded := map[string]string{"PYTHONHASHSEED": "1", "SABLE_SETS_HASH_SEED": "1"}
	maps.Copy(seeded, env)
	return seeded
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
			dir = s.fromGuest(path.Clean(s.absolute(dir)))
			if m.Writable && (slashpath.Within(dir, m.Guest) || slashpath.Within(m.Guest, dir)) {
				return m.Guest
			}
		}
	}
	return ""
}
