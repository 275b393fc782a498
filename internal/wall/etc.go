package wall

import "fmt"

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
