package main

import (
	"errors"

	"github.com/sable/sable/internal/jail"
)

func superviseMonitor(descriptors string) error {
	var monitor jail.Monitor
	stream, conn, err := receive(descriptors, &monitor)
	if err != nil {
		return err
	}
	err = monitor.Prepare()
	if err := errors.Join(conn.Answer(nil, err), err); err != nil {
		return err
	}
	return monitor.Supervise(stream, conn)
}
