package main

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/agent"
	"github.com/sable/sable/internal/guest/setup/namespaces"
	"github.com/sable/sable/internal/protocol/setup"
)

func serveForkServer(descriptors string) error {
	var forkServer namespaces.ForkServer
	_, conn, err := receive(descriptors, &forkServer)
	if err != nil {
		return err
	}
	err = forkServer.Enter()
	if err := errors.Join(conn.Answer(nil, err), err); err != nil {
		return err
	}
	return forkServer.Serve()
}

func becomeZygote(descriptors string) error {
	var zygote namespaces.Zygote
	_, conn, err := receive(descriptors, &zygote)
	if err != nil {
		return err
	}
	err = zygote.Enter()
	if err := errors.Join(conn.Answer(nil, err), err); err != nil {
		return err
	}
	return agent.BecomeZygote(zygote.Python, zygote.Requests, zygote.Size)
}

// zygoteOf duplicates the cgroup's descriptors, since the zygote's handle is closed after one use and the guest goes on
// using them.
func zygoteOf(config *setup.Config) *agent.Zygote {
	zygote := &agent.Zygote{Requests: config.Fork.Requests}
	if config.Fork.CgroupFD != 0 {
		zygote.CgroupFDs = []int{config.Fork.CgroupFD}
	} else if config.Cgroup != nil {
		for _, tasks := range config.Cgroup.Join {
			cgroupFD, _ := unix.FcntlInt(uintptr(tasks), unix.F_DUPFD_CLOEXEC, 0) // with -1, the request fails
			zygote.CgroupFDs = append(zygote.CgroupFDs, cgroupFD)
		}
	}
	return zygote
}
