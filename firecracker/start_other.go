//go:build !linux

package firecracker

import (
	"context"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wall"
)

func (backend) Start(context.Context, *wall.Plan) (wall.Instance, error) {
	return nil, fault.Unavailablef("the firecracker back end needs Linux; choose another --backend")
}
