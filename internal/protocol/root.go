package protocol

import "strings"

// RootIDs is how many user and group ids a sandbox with a writable root has, from 0.
const RootIDs = 1 << 16

// Nobody stands in for any id of an image's that lies beyond those.
const Nobody = 65534

// Root is the part of Config for a sandbox whose root is writable.
type Root struct {
	// User runs the calls that name none. It is spelled USER[:GROUP], by name or number.
	User string
	// Dir is the default working directory, which is made if it is missing.
	Dir Text
	// Exact leaves the image's files as they are, with no user or folder added. It is for the steps of a build.
	Exact bool `json:",omitempty"`
	// Files are written as root's, by path, in the usual folders.
	Files map[string]string `json:",omitempty"`
}

// Account is a user as the sandbox's /etc/passwd and /etc/group have it.
type Account struct {
	Name     string // empty for a number that has no entry
	UID, GID int
	Groups   []int `json:",omitempty"`
	Home     Text
}

// FileCapabilities is the extended attribute that gives a program capabilities.
const FileCapabilities = "security.capability"

// IsImageAttribute reports whether an extended attribute passes between an image and a writable root. The
// others would steer the kernel's overlay or the host's security modules.
func IsImageAttribute(name string) bool {
	return name == FileCapabilities || strings.HasPrefix(name, "system.posix_acl_") ||
		strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.")
}

// AccountVariables are all that Account.Env may set.
var AccountVariables = []string{"HOME", "USER", "LOGNAME", "NPM_CONFIG_PREFIX"}

// Env returns the variables that depend on who runs a call. Any user but root installs npm's global packages at home.
func (a *Account) Env() map[string]string {
	env := map[string]string{"HOME": string(a.Home)}
	if a.Name != "" {
		env["USER"], env["LOGNAME"] = a.Name, a.Name
	}
	if a.UID != 0 {
		env["NPM_CONFIG_PREFIX"] = string(a.Home) + "/.local"
	}
	return env
}

// WorkspaceOwner returns the ids that own the workspace and the host's folders, if this is the sandbox's own account.
// Root leaves them to User, so that both can write there.
func (a *Account) WorkspaceOwner() (uid, gid int) {
	if a.UID == 0 {
		return UID, UID
	}
	return a.UID, a.GID
}
