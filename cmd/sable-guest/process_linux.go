package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/confine"
	"github.com/sable/sable/internal/guest"
	"github.com/sable/sable/internal/wire"
)

// handover is what enterProcess leaves for serveConfined.
type handover struct {
	confine.Config
	Descriptors []int // of the cgroup
}

// enterProcess answers the host only if it fails. Otherwise serveConfined does.
func enterProcess() error {
	conn := wire.NewConn(os.Stdin, wire.MaxHostFrame)
	var h handover
	if err := conn.Expect(wire.KindRequest, &h.Config); err != nil {
		return err
	}
	err := h.enter()
	return errors.Join(conn.Answer(nil, err), err)
}

func (h *handover) enter() (err error) {
	if c := h.Cgroup; c != nil { // while the host's files are in sight
		var group guest.Cgroup
		if group.OpenCounters(c.Counters); c.Dir != "" {
			if group.Into, err = unix.Open(c.Dir, unix.O_PATH|unix.O_DIRECTORY, 0); err != nil {
				return fmt.Errorf("opening %s: %w", c.Dir, err)
			}
		}
		for _, fd := range group.Descriptors() {
			_, _ = unix.FcntlInt(uintptr(*fd), unix.F_SETFD, 0) // cannot fail on an open descriptor
			h.Descriptors = append(h.Descriptors, *fd)
		}
	}
	if err := h.Enter(); err != nil {
		return err
	}
	if h.Root != nil {
		h.Root.Image, h.Root.Mounts = nil, nil
	}
	text, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return unix.Exec(confine.Self, []string{os.Args[0], "confined", string(text)}, os.Environ())
}

func serveConfined(text string) error {
	var h handover
	if err := json.Unmarshal([]byte(text), &h); err != nil {
		return err
	}
	options := guest.Options{Rules: h.Rules(), Sealed: h.Sealed()}
	var keep []int
	if h.Cgroup != nil {
		options.Cgroup = &guest.Cgroup{Join: h.Cgroup.Join}
		for i, fd := range options.Cgroup.Descriptors() {
			*fd = h.Descriptors[i]
		}
		keep = slices.DeleteFunc(slices.Concat(h.Descriptors, h.Cgroup.Join), func(fd int) bool { return fd == 0 })
	}
	stream, err := guest.TakeStream(keep...)
	if err != nil {
		return err
	}
	options.Confine = func() error {
		err := h.Narrow(guest.MayReach)
		return errors.Join(wire.NewConn(stream, wire.MaxHostFrame).Answer(nil, err), err)
	}
	return guest.Serve(stream, options)
}
