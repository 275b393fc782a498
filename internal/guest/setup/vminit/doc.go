// Package vminit is sable-guest as a VM's init. It mounts the VM's disks and makes its cgroups, then starts a second guest
// there, isolated as on the native back end.
package vminit
