package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/protocol"
)

// CopyOptions apply to what a copied folder holds.
type CopyOptions struct {
	// Hide has the globs of entries to leave out, as for a mount.
	Hide []string
	// Redact strips the tokens from files such as .npmrc, likewise.
	Redact bool
	// Say is given a line for each entry that is not copied.
	Say func(line string)
}

// folderCopy is a folder's copy in progress, in either direction. One entry's failure does not stop it.
type folderCopy struct {
	*Sandbox
	options CopyOptions
	hidden  *mounts.Hidden
	source  string // as the user named it
	failed  int
}

func (s *Sandbox) newFolderCopy(ctx context.Context, source, host, guest string, options CopyOptions) (*folderCopy, error) {
	if !path.IsAbs(guest) { // an absolute glob is matched against the whole path
		described, err := Ask[api.Sandbox](ctx, s.Client, http.MethodGet, s.Path, nil)
		if err != nil {
			return nil, err
		}
		guest = path.Join(cmp.Or(described.Workdir, protocol.Workspace), guest)
	}
	policy := mounts.Policy{Hide: options.Hide, Redact: options.Redact}
	policy.State, _ = statedir.Home() // with no such folder there is none to hide
	return &folderCopy{Sandbox: s, options: options, source: source, hidden: mounts.HiddenIn(host, guest, policy)}, nil
}

// Why an entry is left out.
const (
	isHidden  = "is hidden, as in a mounted folder; to copy it, name it as the source"
	isSpecial = "is a socket, a pipe or a device"
)

func (c *folderCopy) leaveOut(rel, why string) {
	c.options.Say(fmt.Sprintf("left out %s, which %s", path.Join(c.source, rel), why))
}

// noteEntry takes the outcome of one entry. It returns an error only if no other entry could be copied either.
func (c *folderCopy) noteEntry(ctx context.Context, rel string, err error) error {
	_, refused := errors.AsType[*api.Problem](err)
	aboutEntry := Is(err, api.FileNotFound, api.PermissionDenied, api.Conflict, api.InvalidRequest, api.IsDirectory, api.NotDirectory, api.NotEmpty, api.DiskFull)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case refused && !aboutEntry, errors.Is(err, errdefs.ErrUnavailable):
		return err
	}
	c.failed++
	c.options.Say(fmt.Sprintf("could not copy %s: %v", path.Join(c.source, rel), safefs.Bare(err)))
	return nil
}

// outcome returns the error of the whole copy.
func (c *folderCopy) outcome(err error) error {
	if err == nil && c.failed > 0 {
		return errdefs.Invalidf("%d of the entries in %s could not be copied, and the rest were; mend those named above, and copy again", c.failed, c.source)
	}
	return err
}

// isFolder reports whether path is a folder that can be listed. A file is not an error.
func (s *Sandbox) isFolder(ctx context.Context, path string) (bool, error) {
	_, err := s.Entries(ctx, path)
	if Is(err, api.NotDirectory, api.InvalidRequest, api.Conflict) { // if that has another cause, the transfer tells it
		return false, nil
	}
	return err == nil, err
}
