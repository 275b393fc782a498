package sable

import (
	"cmp"
	"context"
	"io"
	"path"
	"strings"
	"unicode"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/guestclient"
)

// WithUser returns a context whose file calls, such as [Sandbox.WriteFile], are made as user,
// which is as in Options.User. [Sandbox.StopInterpreter] then stops that user's interpreter.
func WithUser(ctx context.Context, user string) context.Context {
	return guestclient.WithUser(ctx, user)
}

// CheckUser refuses what is no user, and any but the usual one unless the root is writable.
func CheckUser(user string, writableRoot bool) error {
	name, group, hasGroup := strings.Cut(user, ":")
	switch {
	case user == "":
	case name == "" || hasGroup && group == "" || strings.Contains(group, ":") || len(user) > 256 ||
		strings.ContainsFunc(user, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }):
		return errdefs.Invalidf("%.100q is not a user; write USER or USER:GROUP, each a name or a number", user)
	case !writableRoot && !IsUsualUser(user):
		return errdefs.Invalidf("this sandbox runs code only as %s, not as %q; start one with {WritableRoot}", protocol.User, user)
	}
	return nil
}

// IsUsualUser reports whether user is one that a sandbox has without Spec.WritableRoot.
func IsUsualUser(user string) bool {
	isUsual := func(part string) bool { return part == "" || part == protocol.User || part == "1000" }
	name, group, _ := strings.Cut(user, ":")
	return isUsual(name) && isUsual(group)
}

// otherUser returns user, or "" if that is the sandbox's own.
func (s *Sandbox) otherUser(user string) (string, error) {
	if err := CheckUser(user, s.spec.WritableRoot); err != nil || !s.spec.WritableRoot || user == s.User() {
		return "", err
	}
	return user, nil
}

// recordedUser is the user that the record of a call has, given what otherUser returns.
func (s *Sandbox) recordedUser(other string) string {
	if !s.spec.WritableRoot {
		return ""
	}
	return cmp.Or(other, s.User())
}

// User returns who runs the calls that name nobody.
func (s *Sandbox) User() string {
	if !s.spec.WritableRoot {
		return protocol.User
	}
	return cmp.Or(s.spec.User, s.info.User, protocol.User)
}

// rootConfig returns nil unless the root is writable.
func (s *Sandbox) rootConfig() *protocol.Root {
	if !s.spec.WritableRoot {
		return nil
	}
	root := &protocol.Root{User: s.User(), Dir: protocol.Text(s.workRoot()), Exact: s.plan.Step != nil}
	if s.hasOwnGitConfig() {
		root.Files = map[string]string{ownGitConfig: s.includeGitDefaults()}
	}
	return root
}

// imageWorkDir returns the image's WORKDIR if that counts, or else "". Whoever names a workspace means to work there.
func (s *Sandbox) imageWorkDir() string {
	if s.plan.Step != nil {
		return s.plan.Step.Dir
	}
	dir := path.Join("/", s.info.WorkDir)
	if !s.spec.WritableRoot || s.info.WorkDir == "" || s.spec.Workspace != "" || dir == protocol.Workspace {
		return ""
	}
	return dir
}

// WorkDir returns the folder in which calls start and relative paths lie: /workspace, or with a writable root the image's WORKDIR.
func (s *Sandbox) WorkDir() string { return cmp.Or(s.imageWorkDir(), protocol.Workspace) }

func isRoot(user string) bool {
	name, _, _ := strings.Cut(user, ":")
	return name == "root" || name == "0"
}

// writeLayer kills all the code, and writes what it has changed in a writable root as an OCI layer. That is as hostile as the code.
func (s *Sandbox) writeLayer(ctx context.Context, w io.Writer) error {
	if committer, ok := s.instance.(backend.Committer); ok {
		if err := s.finish(ctx); err != nil {
			return err
		}
		return committer.Commit(ctx, w)
	}
	return s.guest.Receive(ctx, &protocol.Request{Op: protocol.OpCommit}, w)
}
