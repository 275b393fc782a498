package sable

import (
	"context"
	"path"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/guestclient"
)

// WithRootRights returns a context whose file calls may do all that root may, while their user still owns
// what they make. Without Spec.WritableRoot it changes nothing.
func WithRootRights(ctx context.Context) context.Context { return guestclient.WithRootRights(ctx) }

// Home returns the home folder of user, which is as in Options.User. A user that the sandbox lacks is an [ErrInvalid].
func (s *Sandbox) Home(ctx context.Context, user string) (string, error) {
	user, err := s.otherUser(user)
	if err != nil {
		return "", err
	}
	account := s.account
	if user != "" {
		account = protocol.Account{}
		if err := s.guest.Ask(WithUser(ctx, user), &protocol.Request{Op: protocol.OpAccount}, &account); err != nil {
			return "", err
		}
	}
	home := path.Join("/", string(account.Home))
	return s.fromGuest(home), checkPath(home)
}
