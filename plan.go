package sable

import (
	"crypto/rand"
	"encoding/hex"
	"io"
	"os"
	"slices"

	"github.com/sable/sable/internal/guestbin"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/state"
	"github.com/sable/sable/internal/wall"
)

func newID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

// plan checks the spec, fills in its defaults, and decides what of the host the sandbox sees.
func (spec *Spec) plan() (plan wall.Plan, err error) {
	if spec.Limits, err = spec.Limits.resolve(); err != nil {
		return plan, err
	}
	if err := checkEnv(spec.Env); err != nil {
		return plan, err
	}
	if !spec.NoHide {
		spec.Hide = slices.Concat([]string{".env", ".env.*"}, spec.Hide)
	}
	l := spec.Limits
	plan = wall.Plan{ID: newID(), Tenant: spec.Tenant, Image: spec.Image, Memory: l.Memory, Disk: l.Disk, CPUs: l.CPUs, Pids: l.Pids, OpenFiles: l.OpenFiles}
	if plan.Progress = spec.Progress; plan.Progress == nil {
		plan.Progress = io.Discard
	}

	var requests []mounts.Request
	if spec.Workspace != "" {
		requests = append(requests, mounts.Request{Host: spec.Workspace, Guest: wall.Workspace, Writable: true})
	}
	for _, m := range spec.Mounts {
		requests = append(requests, mounts.Request(m))
	}
	policy := mounts.Policy{Hide: spec.Hide, Unsafe: spec.UnsafeMounts}
	policy.State, _ = state.Home() // with no such folder there is none to expose
	if len(requests) > 0 {
		policy.Protect = slices.Concat(spec.Protect, guestbin.Programs(), []string{os.Getenv("SABLE_CONFIG")})
	}
	if spec.Python != "" {
		if plan.Python, err = mounts.FindPython(spec.Python, policy); err != nil {
			return plan, err
		}
		policy.Python = plan.Python
	}
	plan.Mounts, err = mounts.Plan(requests, policy)
	return plan, err
}
