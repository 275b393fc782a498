// Package systemd asks a systemd manager for a scope. It is apart from package
// cgroup so that the guest, which makes cgroups too, has no D-Bus client.
package systemd

import (
	"context"
	"math"

	"github.com/godbus/dbus/v5"
)

// StartScope has the manager at socket put a process in a new delegated scope.
func StartScope(ctx context.Context, socket, uid, unit string, pid int) error {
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
