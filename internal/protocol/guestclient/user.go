package guestclient

import "context"

type userKey struct{}

// WithUser has the guest carry out the file calls that are made with the returned context as user.
func WithUser(ctx context.Context, user string) context.Context {
	return context.WithValue(ctx, userKey{}, user)
}

// UserOf returns what WithUser was given, or "" for the sandbox's own user.
func UserOf(ctx context.Context) string {
	user, _ := ctx.Value(userKey{}).(string)
	return user
}

type rootRightsKey struct{}

// WithRootRights sets protocol.Request.RootRights in the file calls that are made with the returned context.
func WithRootRights(ctx context.Context) context.Context {
	return context.WithValue(ctx, rootRightsKey{}, true)
}
