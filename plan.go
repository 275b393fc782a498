package sable

import (
	"crypto/rand"
	"encoding/hex"
	"io"
	"os"
	"slices"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/guestbin"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/image/owner"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

func newID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

// plan checks the spec, fills in its defaults, and decides what of the host the sandbox sees.
func (spec *Spec) plan() (plan backend.Plan, err error) {
	if err := spec.expandProject(); err != nil {
		return plan, err
	}
	if spec.Limits, err = spec.Limits.Resolve(); err != nil {
		return plan, err
	}
	if err := checkEnv(spec.Env); err != nil {
		return plan, err
	}
	if err := CheckUser(spec.User, spec.WritableRoot); err != nil {
		return plan, err
	}
	if err := owner.CheckUse(spec.Tenant, spec.Image); err != nil {
		return plan, err
	}
	if !spec.NoHide {
		spec.Hide = slices.Concat(policy.DefaultHide(), spec.Hide)
	}
	l := spec.Limits
	plan = backend.Plan{ID: newID(), Tenant: spec.Tenant, Image: spec.Image, Memory: l.Memory, Disk: l.Disk, CPUs: l.CPUs, Pids: l.Pids, OpenFiles: l.OpenFiles}
	plan.Progress, plan.NoUndo, plan.WritableRoot = spec.Progress, spec.NoUndo, spec.WritableRoot
	if plan.Progress == nil {
		plan.Progress = io.Discard
	}

	var requests []mounts.Request
	if spec.Workspace != "" {
		requests = append(requests, mounts.Request{Host: spec.Workspace, Guest: protocol.Workspace, Writable: true})
	}
	for _, m := range spec.Mounts {
		requests = append(requests, mounts.Request(m))
	}
	policy := mounts.Policy{Hide: spec.Hide, Redact: !spec.NoHide, Unsafe: spec.UnsafeMounts}
	policy.State, _ = statedir.Home() // with no such folder there is none to expose
	if len(requests) > 0 {
		policy.Protect = slices.Concat(spec.Protect, guestbin.Programs(), []string{os.Getenv("SABLE_CONFIG")})
	}
	if spec.Python != "" {
		if plan.Python, err = mounts.FindPython(spec.Python, policy); err != nil {
			return plan, err
		}
		policy.Python = plan.Python
	}
	if plan.Mounts, err = mounts.Plan(requests, policy); err != nil {
		return plan, err
	}
	err = spec.planEnvironment(&plan, policy.State)
	return plan, err
}
