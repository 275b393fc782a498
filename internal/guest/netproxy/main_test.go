//go:build linux

package netproxy

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/testing/testenv"
)

// alone is testenv.Unshared, in a network that has only loopback and whose resolv.conf names the relay.
func alone(t *testing.T) bool {
	t.Helper()
	if !testenv.Unshared(t, unix.CLONE_NEWNET) {
		return false
	}
	err := furnish()
	testenv.That(t, err == nil, fmt.Sprint("the right to set up its namespaces: ", err))
	return true
}

func furnish() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	lo, _ := unix.NewIfreq("lo")
	lo.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "relay")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for name, text := range map[string]string{"resolv.conf": "nameserver 127.0.0.53\nsearch .\n", "nsswitch.conf": "passwd: files\nhosts: files dns\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			return err
		}
		if err := unix.Mount(filepath.Join(dir, name), "/etc/"+name, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return nil
}
