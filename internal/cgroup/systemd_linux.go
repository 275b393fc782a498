package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/sable/sable/internal/lease"
)

// scopePatience bounds the wait for systemd.
const scopePatience = 10 * time.Second

func systemdRuns() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// adopt makes the cgroups around a process that is running already.
func (g *Group) adopt(ctx context.Context, pid int) error {
	base, err := askForScope(ctx, lease.Prefix+g.request.ID+".scope", pid)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil:
		// The scope must be empty of processes before its children can be limited.
		holding := filepath.Join(base, leaf)
		if err := errors.Join(os.Mkdir(holding, 0o755), write(holding, "cgroup.procs", strconv.Itoa(pid)), enable(base)); err != nil {
			return err
		}
	default:
		if base, g.scoped = baseV2(ownCgroups()[""], true), false; base == "" {
			g.Why = "no cgroup is delegated to this user, and " + err.Error()
			return nil //nolint:nilerr // the caller holds the limits another way, and reports it
		}
	}
	if err := g.makeV2(base); err != nil {
		return err
	}
	return write(g.guestDir, "cgroup.procs", strconv.Itoa(pid))
}

// askForScope has systemd put a process in a new delegated scope, and returns its folder.
func askForScope(ctx context.Context, unit string, pid int) (string, error) {
	uid := strconv.Itoa(os.Geteuid())
	socket := "/run/systemd/private"
	if uid != "0" {
		socket = cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), "/run/user/"+uid) + "/systemd/private"
	}
	if !mayWrite(socket) {
		return "", errors.New("no systemd manager runs for it")
	}
	ctx, cancel := context.WithTimeout(ctx, scopePatience)
	defer cancel()
	if err := startScope(ctx, socket, uid, unit, pid); err != nil {
		return "", fmt.Errorf("systemd gave no scope: %w", err)
	}
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if dir := locate(read("/proc/"+strconv.Itoa(pid)+"/cgroup"), mountTable())[""]; filepath.Base(dir) == unit {
			return dir, nil
		}
	}
	return "", errors.New("systemd did not start the scope that it accepted")
}

func startScope(ctx context.Context, socket, uid, unit string, pid int) error {
	conn, err := dbus.Dial("unix:path="+dbus.EscapeBusAddressValue(socket), dbus.WithContext(ctx))
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(uid)}); err != nil {
		return err
	}
	type property struct {
		Name  string
		Value dbus.Variant
	}
	type auxiliary struct {
		Name       string
		Properties []property
	}
	properties := []property{
		{"Description", dbus.MakeVariant("Sable sandbox")},
		{"PIDs", dbus.MakeVariant([]uint32{uint32(pid)})},
		{"Delegate", dbus.MakeVariant(true)},                   // with which systemd also lets the scope outlive a kill for memory
		{"TasksMax", dbus.MakeVariant(uint64(math.MaxUint64))}, // a pool's scope has many sandboxes, each with its own limit
		{"CollectMode", dbus.MakeVariant("inactive-or-failed")},
	}
	manager := conn.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1")
	return manager.CallWithContext(ctx, "org.freedesktop.systemd1.Manager.StartTransientUnit", 0, unit, "fail", properties, []auxiliary{}).Err
}
