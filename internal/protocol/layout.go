package protocol

import "fmt"

// What the code sees on every back end that has a file system of its own.
const (
	Workspace = "/workspace"
	Home      = "/home/user"
	Runtime   = "/sable"
	User      = "user"
	UID       = 1000
	Hostname  = "sable"

	// RuntimeSize is the room that Runtime needs.
	RuntimeSize = 64 << 20
	// MaxCodeSize is the most source that one call takes. A script is written to Runtime.
	MaxCodeSize = 8 << 20
)

// UsualPath is the PATH of an image that sets none.
const UsualPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// SharedMemory is scratch space that is in memory even where the rest is on disk.
const SharedMemory = "/dev/shm"

// ScratchModes are the code's writable folders, with their modes.
var ScratchModes = map[string]int64{Workspace: 0o755, Home: 0o755, "/tmp": 0o1777, "/var/tmp": 0o1777, Run: 0o755, SharedMemory: 0o1777}

// FilledFolders are the scratch folders that start with a copy of what the image has there.
var FilledFolders = []string{Workspace, Home, "/tmp"}

// Run is the scratch folder for sockets and process ids. /var/run is a link to it.
const Run = "/run"

// What the guest may use on top of the code's limits.
const (
	GuestMemory = 256 << 20
	GuestPids   = 512
	GuestCPUs   = 1
)

// NetworkFiles are those of EtcFiles that a writable root has too. No image that is built keeps a change to them.
var NetworkFiles = []string{"hostname", "hosts", "resolv.conf"}

// EtcFiles returns the made-up files of a sandbox's /etc, by name.
func EtcFiles(uid, gid int) map[string]string {
	return map[string]string{
		"passwd": fmt.Sprintf("root:x:0:0::/root:/usr/sbin/nologin\n%s:x:%d:%d::%s:/bin/bash\n"+
			"nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n", User, uid, gid, Home),
		"group":         fmt.Sprintf("root:x:0:\n%s:x:%d:\nnogroup:x:65534:\n", User, gid),
		"hostname":      Hostname + "\n",
		"hosts":         "127.0.0.1 localhost " + Hostname + "\n::1 localhost\n",
		"resolv.conf":   "nameserver 127.0.0.53\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	}
}
