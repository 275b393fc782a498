package filesync

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

// fetch stores the content of the pending files that fit. An error is the guest's.
func (m *Syncer) fetch(ctx context.Context) error {
	// What the host does not have goes first, in case the disk fills up or Sable is killed.
	onHost := map[string]bool{}
	for _, c := range m.pending {
		if c.Old != nil && c.Old.SHA256 != "" {
			onHost[c.Old.SHA256] = true
		}
	}
	var unknown, moved []*change
	for _, c := range m.sorted() {
		switch {
		case !c.isFile() || !c.fits || m.intake.Has(c.Change):
		case onHost[c.New.SHA256]:
			moved = append(moved, c)
		default:
			unknown = append(unknown, c)
		}
	}
	files := slices.Concat(unknown, moved)
	if len(files) == 0 {
		return nil
	}
	request := &protocol.Request{Op: protocol.OpFetch}
	for _, c := range files {
		request.Entries = append(request.Entries, protocol.Entry{Path: protocol.Text(c.folder.guestPath(c.rel)), Size: c.New.Size})
	}
	return m.guest.Exchange(ctx, request, func(conn *protocol.Conn) error {
		for _, c := range files {
			if err := m.receive(conn, c); err != nil {
				return err
			}
		}
		return conn.Expect(protocol.KindOK, nil)
	})
}

func (m *Syncer) receive(conn *protocol.Conn, c *change) error {
	var index bytes.Buffer
	isIndex := c.place.Rule == policy.GitIndex && c.New.Size <= maxIndex
	err, storeErr := m.intake.Store(c.Change, func(w io.Writer) error {
		if isIndex {
			w = io.MultiWriter(w, &index)
		}
		_, err := conn.WriteTo(&bounded{w, c.New.Size})
		return err
	})
	_, refused := errors.AsType[*protocol.Failure](err)
	switch {
	case refused && errors.Is(err, fs.ErrNotExist):
		c.why = errVanished
	case refused:
		c.why = errUnreadable
	case err != nil:
		return err
	case storeErr != nil:
		c.why = storeFailure(storeErr)
	default:
		c.why = nil
		if isIndex {
			c.staged = c.folder.staged(c.place, index.Bytes())
		}
	}
	return nil
}

// bounded takes no more of a file than was listed.
type bounded struct {
	w    io.Writer
	left int64
}

func (b *bounded) Write(p []byte) (int, error) {
	b.left -= int64(len(p))
	if b.left < 0 {
		return 0, fmt.Errorf("%w: a file is larger than it was listed", protocol.ErrProtocol)
	}
	return b.w.Write(p)
}
