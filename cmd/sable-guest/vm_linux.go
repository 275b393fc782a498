package main

import (
	"errors"

	"github.com/sable/sable/internal/guest/setup/namespaces"
)

func superviseMonitor(descriptors string) error {
	var monitor namespaces.Monitor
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
