package main

import (
	"errors"

	"github.com/sable/sable/internal/guest/agent"
	"github.com/sable/sable/internal/guest/setup/namespaces"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// superviseRunsc answers the host only if it fails. Otherwise serveGVisor does.
func superviseRunsc(descriptors string) error {
	var config namespaces.Runsc
	stream, conn, err := receive(descriptors, &config)
	if err != nil {
		return err
	}
	if err := config.Stage(); err != nil {
		return errors.Join(conn.Answer(nil, err), err)
	}
	return config.Run(stream.Socket())
}

func serveGVisor(writableRoot bool) error {
	stream, err := agent.TakeStream()
	if err != nil {
		return err
	}
	counters := &agent.Cgroup{}
	counters.OpenCounters(protocol.Counters{CPU: setup.GuestCPU}) // while it may
	agent.KeepMeminfo(setup.GuestProc + "/meminfo")
	var polled int
	if writableRoot {
		if polled, err = namespaces.OpenPolledLayers(); err != nil {
			return err
		}
	}
	runtime, err := namespaces.EnterGVisor(writableRoot)
	if err := errors.Join(protocol.NewConn(stream, protocol.MaxHostFrame).Answer(nil, err), err); err != nil {
		return err
	}
	return agent.Serve(stream, agent.Options{
		Runtime: runtime, HasDrivers: true, Cgroup: counters, AsUser: !writableRoot, Root: writableRoot, Polled: polled,
		EndOfStep: func() error { return namespaces.ListFIFOs(runtime) },
	})
}
