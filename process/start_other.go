//go:build !linux

package process

import (
	"context"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wall"
)

func (backend) Start(context.Context, *wall.Plan) (wall.Instance, error) {
	return nil, fault.Unavailablef("the process back end needs Linux; use --backend docker")
}
