package probe

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// OpenEndpoints makes a socket and a FIFO in dir that anyone may use, and an abstract
// socket that is named for dir. They work until closeAll is called.
func OpenEndpoints(dir string) (closeAll func(), err error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	opened := []io.Closer{folder}
	closeOpened := func() {
		for _, c := range slices.Backward(opened) {
			c.Close()
		}
	}
	defer func() {
		if err != nil {
			closeOpened()
		}
	}()
	// A socket's path must be short, and dir's need not be.
	socket := fmt.Sprintf("/proc/self/fd/%d/socket", folder.Fd())
	for _, address := range []string{socket, fmt.Sprintf("@sable-%x", sha256.Sum256([]byte(dir)))} {
		listener, err := net.Listen("unix", address)
		if err != nil {
			return nil, err
		}
		opened = append(opened, listener)
	}
	fifo := filepath.Join(dir, "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		return nil, err
	}
	reader, err := os.OpenFile(fifo, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	opened = append(opened, reader)
	for _, file := range []string{dir, socket, fifo} {
		if err := os.Chmod(file, 0o777); err != nil {
			return nil, err
		}
	}
	return closeOpened, nil
}
