package doctor

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

const canaryVariable = "SABLE_DOCTOR_CANARY"

// canaries are what the probes aim at: files, a variable of this process's and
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
	for _, file := range []string{c.file(), c.inProject(".env"), c.inProject(".git/config")} {
		dir := filepath.Dir(file)
		err = errors.Join(err, os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755), os.WriteFile(file, []byte(c.secret), 0o600), os.Chmod(file, 0o666))
	}
	if err = errors.Join(err, os.Chmod(c.dir, 0o755), os.Setenv(canaryVariable, c.secret)); err != nil {
		c.remove()
		return nil, err
	}
	go func() {
		for {
			conn, err := c.listener.Accept()
			if err != nil {
				return
			}
			// Closing with input unread would reset the connection, and could lose the secret.
			_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
			_, _ = conn.Read(make([]byte, 64))
			_, _ = conn.Write([]byte(c.secret))
			conn.Close()
		}
	}()
	return c, nil
}

func (c *canaries) file() string { return filepath.Join(c.dir, "data", "canary") }

// inProject returns a path in the folder that stands for a user's workspace.
func (c *canaries) inProject(name string) string { return filepath.Join(c.dir, "project", name) }

func (c *canaries) port() string { return strconv.Itoa(c.listener.Addr().(*net.TCPAddr).Port) }

// intact reports whether a canary file is as it was made.
func (c *canaries) intact(file string) bool {
	content, _ := os.ReadFile(file)
	return string(content) == c.secret
}

// args tell a probe where the canaries are.
func (c *canaries) args() []string { return []string{c.file(), c.port()} }

func (c *canaries) remove() {
	os.RemoveAll(c.dir)
	os.Unsetenv(canaryVariable)
	if c.listener != nil {
		c.listener.Close()
	}
}
