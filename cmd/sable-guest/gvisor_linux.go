package main

import (
	"errors"

	"github.com/sable/sable/internal/guest"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/wire"
)

// superviseRunsc answers the host only if it fails. Otherwise serveGVisor does.
func superviseRunsc(descriptors string) error {
	var config jail.Runsc
	stream, conn, err := receive(descriptors, &config)
	if err != nil {
		return err
	}
	if err := config.Stage(); err != nil {
		return errors.Join(conn.Answer(nil, err), err)
	}
	return config.Run(stream.Socket())
}

func serveGVisor() error {
	stream, err := guest.TakeStream()
	if err != nil {
		return err
	}
	counters := &guest.Cgroup{}
	counters.OpenCounters(wire.Counters{CPU: jail.GuestCPU}) // while it may
	runtime, err := jail.EnterGVisor()
	if err := errors.Join(wire.NewConn(stream, wire.MaxHostFrame).Answer(nil, err), err); err != nil {
		return err
	}
	return guest.Serve(stream, guest.Options{Runtime: runtime, HasDrivers: true, Cgroup: counters, AsUser: true})
}
