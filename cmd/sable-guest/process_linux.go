package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/agent"
	"github.com/sable/sable/internal/guest/setup/landlock"
	"github.com/sable/sable/internal/protocol"
)

// handover is what enterProcess leaves for serveConfined.
type handover struct {
	landlock.Config
	Descriptors []int // of the cgroup
}

// enterProcess answers the host only if it fails. Otherwise serveConfined does.
func enterProcess() error {
	conn := protocol.NewConn(os.Stdin, protocol.MaxHostFrame)
	var h handover
	if err := conn.Expect(protocol.KindRequest, &h.Config); err != nil {
		return err
	}
	err := h.enter()
	return errors.Join(conn.Answer(nil, err), err)
}

func (h *handover) enter() (err error) {
	if c := h.Cgroup; c != nil { // while the host's files are in sight
		var group agent.Cgroup
		group.OpenCounters(c.Counters)
		if c.Dir != "" {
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
	return unix.Exec(landlock.Self, []string{os.Args[0], "confined", string(text)}, os.Environ())
}

func serveConfined(text string) error {
	var h handover
	if err := json.Unmarshal([]byte(text), &h); err != nil {
		return err
	}
	options := agent.Options{Rules: h.Rules(), Sealed: h.Sealed()}
	var keep []int
	if h.Cgroup != nil {
		options.Cgroup = &agent.Cgroup{Join: h.Cgroup.Join}
		for i, fd := range options.Cgroup.Descriptors() {
			*fd = h.Descriptors[i]
		}
		keep = slices.DeleteFunc(slices.Concat(h.Descriptors, h.Cgroup.Join), func(fd int) bool { return fd == 0 })
	}
	stream, err := agent.TakeStream(keep...)
	if err != nil {
		return err
	}
	options.Confine = func() error {
		err := h.Narrow(agent.MayReach)
		return errors.Join(protocol.NewConn(stream, protocol.MaxHostFrame).Answer(nil, err), err)
	}
	return agent.Serve(stream, options)
}
