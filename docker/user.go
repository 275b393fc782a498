package docker

import "sync"

// user is who the code is on the daemon's machine.
type user struct{ uid, gid int }

// These ids lie between the ranges that distributions and systemd give out, and within a rootless daemon's.
const (
	defaultID = 60900
	tenantIDs = 256 // how many of the ids after it are given to tenants
)

// tenants numbers the tenants in the order of their first sandboxes.
var tenants = struct {
	sync.Mutex
	numbers map[string]int
}{numbers: map[string]int{}}

// userOf returns who a tenant's code runs as. The kernel
// counts inotify instances, pipe buffers and queued signals by uid, so each tenant has its own.
func userOf(tenant string) user {
	if tenant == "" {
		return user{defaultID, defaultID}
	}
	tenants.Lock()
	defer tenants.Unlock()
	number, known := tenants.numbers[tenant]
	if !known {
		number = len(tenants.numbers)
		tenants.numbers[tenant] = number
	}
	return user{defaultID + 1 + number%tenantIDs, defaultID}
}
