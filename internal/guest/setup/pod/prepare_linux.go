package pod

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

func prepare(text string) error {
	var layout podmsg.Layout
	if err := json.Unmarshal([]byte(text), &layout); err != nil || layout.Version != protocol.Version || layout.Release != version.Stamp {
		return errors.New("it is from another version of Sable")
	}
	if err := install(); err != nil {
		return err
	}
	for _, e := range layout.Entries {
		var err error
		if e.Dir {
			err = os.MkdirAll(e.Path, 0o755)
		} else {
			err = os.WriteFile(e.Path, []byte(e.Content), 0o600)
		}
		if err != nil {
			return err
		}
	}
	for _, e := range slices.Backward(layout.Entries) { // a folder's mode may shut its owner out
		if err := unix.Chmod(e.Path, e.Mode); err != nil {
			return &fs.PathError{Op: "chmod", Path: e.Path, Err: err}
		}
	}
	return nil
}

// install copies this program to Guest, unless the host has sent it there.
func install() error {
	to, err := os.OpenFile(podmsg.Guest, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o555)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	from, err := os.Open("/proc/self/exe")
	if err == nil {
		defer from.Close()
		_, err = io.Copy(to, from)
	}
	return errors.Join(err, to.Chmod(0o555), to.Close())
}
