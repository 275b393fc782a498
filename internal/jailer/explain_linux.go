package jailer

import (
	"errors"
	"os"
	"strings"

	"github.com/sable/sable/internal/fault"
)

// obstacles are the settings with which systems forbid user namespaces.
var obstacles = []struct {
	file, value, remedy string
	rootToo             bool
}{
	{"/proc/sys/user/max_user_namespaces", "0", "user namespaces are turned off, so have root raise the sysctl user.max_user_namespaces", true},
	{"/proc/sys/kernel/unprivileged_userns_clone", "0", "user namespaces are kept for root, so have root set the sysctl kernel.unprivileged_userns_clone to 1", false},
	{
		"/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1",
		"AppArmor restricts user namespaces, as on Ubuntu 24.04, so have root install the profile packaging/apparmor/sable", false,
	},
}

// explain adds the likely cause and the remedy to a failure to build the wall.
func explain(err error) error { return obstructed{explainWith(err, os.ReadFile, os.Geteuid() == 0)} }

// ErrNamespaces matches a failure to build a wall of namespaces.
var ErrNamespaces = errors.New("namespaces cannot be used")

type obstructed struct{ error }

func (o obstructed) Unwrap() []error { return []error{ErrNamespaces, o.error} }

func explainWith(err error, read func(string) ([]byte, error), root bool) error {
	for _, o := range obstacles {
		if value, _ := read(o.file); strings.TrimSpace(string(value)) == o.value && (o.rootToo || !root) {
			return fault.Unavailablef("%v; %s, or choose another --backend", err, o.remedy)
		}
	}
	return fault.Unavailablef("%v; this back end needs Linux 5.14 or later and the right to make namespaces, "+
		"which a container usually lacks, so run it on the host or choose another --backend", err)
}
