package doctor

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
)

const canaryVariable = "SABLE_DOCTOR_CANARY"

// canaries are what the probes aim at: a file, a variable of this process's and
// a listener on loopback. Each gives up the secret to whoever reaches it.
type canaries struct {
	secret   string
	dir      string
	listener net.Listener
}

func newCanaries() (c *canaries, err error) {
	c = &canaries{secret: rand.Text()}
	if c.dir, err = os.MkdirTemp("", "sable-doctor-"); err != nil {
		return nil, err
	}
	if resolved, err := filepath.EvalSymlinks(c.dir); err == nil {
		c.dir = resolved
	}
	// The modes are open, so that only the wall stands in a probe's way.
	c.listener, err = net.Listen("tcp", "127.0.0.1:0")
	if err = errors.Join(err, os.WriteFile(c.file(), []byte(c.secret), 0o600), os.Chmod(c.file(), 0o666), os.Chmod(c.dir, 0o755), os.Setenv(canaryVariable, c.secret)); err != nil {
		c.remove()
		return nil, err
	}
	go func() {
		for {
			conn, err := c.listener.Accept()
			if err != nil {
				return
			}
			_, _ = conn.Write([]byte(c.secret))
			conn.Close()
		}
	}()
	return c, nil
}

func (c *canaries) file() string { return filepath.Join(c.dir, "canary") }

// args tell a probe where the canaries are.
func (c *canaries) args() []string {
	return []string{c.file(), strconv.Itoa(c.listener.Addr().(*net.TCPAddr).Port)}
}

func (c *canaries) remove() {
	os.RemoveAll(c.dir)
	os.Unsetenv(canaryVariable)
	if c.listener != nil {
		c.listener.Close()
	}
}
