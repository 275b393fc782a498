package launcher

import (
	"errors"
	"os"
	"strings"

	"github.com/sable/sable/internal/backend/launcher/apparmor"
	"github.com/sable/sable/internal/base/errdefs"
)

// obstacles are the settings with which systems forbid user namespaces.
var obstacles = []struct {
	file, value, remedy string
	rootToo             bool
}{
	{"/proc/sys/user/max_user_namespaces", "0", "user namespaces are turned off, so have root raise the sysctl user.max_user_namespaces", true},
	{"/proc/sys/kernel/unprivileged_userns_clone", "0", "user namespaces are kept for root, so have root set the sysctl kernel.unprivileged_userns_clone to 1", false},
}

// explain adds the likely cause and the remedy to a failure to set up namespaces.
func explain(err error) error {
	return errdefs.Classf(ErrNamespaces, "%w", explainWith(err, os.ReadFile, os.Geteuid() == 0))
}

// ErrNamespaces matches a failure to set up namespaces.
var ErrNamespaces = errors.New("namespaces cannot be used")

func explainWith(err error, read func(string) ([]byte, error), root bool) error {
	for _, o := range obstacles {
		if value, _ := read(o.file); strings.TrimSpace(string(value)) == o.value && (o.rootToo || !root) {
			return errdefs.Unavailablef("%v; %s, or choose another {Backend}", err, o.remedy)
		}
	}
	restricted, _ := read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
	label, _ := read("/proc/self/attr/apparmor/current")
	if strings.TrimSpace(string(restricted)) == "1" && !root && !apparmor.IsOurs(string(label)) {
		command, unknown := apparmor.InstallCommand()
		if unknown != nil {
			command = "sable apparmor | sudo sh"
		}
		return errdefs.Unavailablef("%v; AppArmor restricts user namespaces, as on Ubuntu 24.04, so choose another {Backend}, "+
			"or allow them to the program at this path with `%s`", err, command)
	}
	return errdefs.Unavailablef("%v; this back end needs Linux 5.14 or later and the right to make namespaces, "+
		"which a container usually lacks, so run it on the host or choose another {Backend}", err)
}
