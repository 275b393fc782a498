package backend

import (
	"context"

	"github.com/sable/sable/internal/base/errdefs"
)

// WrongSystem is embedded in a back end that has a Start of its own only on some systems. It says what the others lack.
type WrongSystem errdefs.Text

// Start fails with that text.
func (w WrongSystem) Start(context.Context, *Plan) (Instance, error) {
	return nil, errdefs.Unavailablef("%s", errdefs.Text(w))
}
