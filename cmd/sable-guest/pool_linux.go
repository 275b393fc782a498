package main

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest"
	"github.com/sable/sable/internal/jail"
)

func serveNursery(descriptors string) error {
	var nursery jail.Nursery
	_, conn, err := receive(descriptors, &nursery)
	if err != nil {
		return err
	}
	err = nursery.Enter()
	if err := errors.Join(conn.Answer(nil, err), err); err != nil {
		return err
	}
	return nursery.Serve()
}

func becomeParent(descriptors string) error {
	var parent jail.Parent
	_, conn, err := receive(descriptors, &parent)
	if err != nil {
		return err
	}
	err = parent.Enter()
	if err := errors.Join(conn.Answer(nil, err), err); err != nil {
		return err
	}
	return guest.BecomeParent(parent.Python, parent.Requests)
}

// parentOf gives the parent doors of its own, since it is closed and the cgroup is not.
func parentOf(config *jail.Config) *guest.Parent {
	parent := &guest.Parent{Requests: config.Fork.Requests}
	if config.Fork.Door != 0 {
		parent.Doors = []int{config.Fork.Door}
	} else if config.Cgroup != nil {
		for _, tasks := range config.Cgroup.Join {
			door, _ := unix.FcntlInt(uintptr(tasks), unix.F_DUPFD_CLOEXEC, 0) // with -1, the request fails
			parent.Doors = append(parent.Doors, door)
		}
	}
	return parent
}
