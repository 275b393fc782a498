//go:build !linux || !amd64

package qemu

import (
	"context"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wall"
)

func (backend) Start(context.Context, *wall.Plan) (wall.Instance, error) {
	return nil, fault.Unavailablef("the qemu back end needs Linux on x86-64; choose another --backend")
}
