package sable

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/protocol"
)

// editTries is how often Edit starts on a file that others keep changing.
const editTries = 3

// Rewrite is WriteFile as an editor saves: a file that exists keeps its hard
// links, its owner and its attributes, as well as its permissions.
func (s *Sandbox) Rewrite(ctx context.Context, path string, data []byte) error {
	return s.Put(ctx, path, NewEntry{Content: bytes.NewReader(data), keep: true})
}

// Edit rewrites a file of up to 16 MiB with what change makes of its content. An
// error from change is returned as it is, and nothing is written. A sandbox's edits
// take turns. If something else writes the file meanwhile, change is called again.
func (s *Sandbox) Edit(ctx context.Context, path string, change func(content []byte) ([]byte, error)) (err error) {
	s.editing.Lock()
	defer s.editing.Unlock()
	for range editTries {
		if err = s.editOnce(ctx, path, change); !errors.Is(err, protocol.ErrChanged) {
			break
		}
	}
	return err
}

func (s *Sandbox) editOnce(ctx context.Context, path string, change func([]byte) ([]byte, error)) error {
	old := &headtail.Capped{Limit: protocol.MaxEdited}
	if err := s.Download(ctx, path, old); errors.Is(err, headtail.ErrTooLarge) {
		return errdefs.Invalidf("%w: %q is larger than %s; change it with a command such as sed -i", ErrTooLarge, path, bytesize.Format(protocol.MaxEdited))
	} else if err != nil {
		return err
	}
	hash := sha256.Sum256(old.Bytes())
	edited, err := change(old.Bytes())
	if err != nil {
		return err
	}
	return s.Put(ctx, path, NewEntry{Content: bytes.NewReader(edited), keep: true, replaces: hex.EncodeToString(hash[:])})
}
