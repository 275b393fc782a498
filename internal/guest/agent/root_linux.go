package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/accounts"
	"github.com/sable/sable/internal/protocol"
)

// prepareRoot gives a writable root what every sandbox has and the image may lack, and finds the default user.
func (g *guest) prepareRoot() (err error) {
	root := g.config.Root
	if root == nil {
		return nil
	}
	if !root.Exact {
		if err := addUser(); err != nil {
			return fmt.Errorf("adding the sandbox's user to the image: %w", err)
		}
	}
	if g.account, err = accountFiles.LookUp(root.User); err != nil {
		return err
	}
	uid, gid := g.account.WorkspaceOwner()
	for _, copied := range slices.Concat(g.config.Copied, g.options.Given) { // the back end could not know whose they were to be
		_ = os.Lchown(string(copied), uid, gid) // with one id, they are everyone's
	}
	if root.Exact {
		return g.ensureFolder(string(root.Dir), 0o755, g.account.UID, g.account.GID)
	}
	err = errors.Join(
		g.ensureFolder("/tmp", fs.ModeSticky|0o777, 0, 0), g.ensureFolder("/var/tmp", fs.ModeSticky|0o777, 0, 0),
		g.ensureFolder("/root", 0o700, 0, 0), g.ensureFolder(protocol.Run, 0o755, 0, 0),
		g.ensureFolder(protocol.Home, 0o755, protocol.UID, protocol.UID),
		g.ensureFolder(protocol.Workspace, 0o755, uid, gid), g.ensureFolder(string(root.Dir), 0o755, uid, gid))
	for file, text := range root.Files {
		err = errors.Join(err, replaceFile(file, text))
	}
	return err
}

// replaceFile does not follow a link that the image has there.
func replaceFile(file, text string) error {
	_ = os.Remove(file) // there is seldom one
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Chmod(0o644), f.Close())
}

// addUser appends protocol.User to the image's accounts, unless it is among them.
func addUser() error {
	made := protocol.EtcFiles(protocol.UID, protocol.UID)
	for file, lines := range map[string]string{accounts.Passwd: made["passwd"], accounts.Group: made["group"]} {
		isEmpty, missing := true, ""
		for fields := range accountFiles.Records(file) {
			isEmpty = false
			if fields[0] == protocol.User {
				lines = ""
			}
		}
		for line := range strings.Lines(lines) {
			if isEmpty || strings.HasPrefix(line, protocol.User+":") {
				missing += strings.Replace(line, ":x:", ":*:", 1) // it has no line in the shadow file
			}
		}
		if missing == "" {
			continue
		}
		if err := appendLines(file, missing); err != nil {
			return err
		}
	}
	return nil
}

func appendLines(file, lines string) error {
	dir, name, err := resolve(file, resolveOptions{follow: true, mkdirs: true}) // an image's link could lead to the guest's own files
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	f, err := os.OpenFile(pathOf(dir)+"/"+name, os.O_RDWR|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o644)
	if err != nil {
		return err
	}
	if info, err := f.Stat(); err == nil && info.Size() > 0 {
		last := []byte{'\n'}
		if _, _ = f.ReadAt(last, info.Size()-1); last[0] != '\n' {
			lines = "\n" + lines
		}
	}
	_, err = f.WriteString(lines)
	return errors.Join(err, f.Close())
}

// ensureFolder makes a folder unless something is there. Its missing parents are root's.
func (g *guest) ensureFolder(dir string, mode fs.FileMode, uid, gid int) error {
	if _, err := os.Lstat(dir); err == nil {
		return nil
	}
	if g.config.OneID {
		uid, gid = 0, 0
	}
	err := makeDir(dir)
	if err == nil {
		err = fileError("make the folder", dir, errors.Join(os.Chown(dir, uid, gid), os.Chmod(dir, mode)))
	}
	return err
}

// commit sends the root's writable layer.
func (g *guest) commit(conn *protocol.Conn) error {
	if g.options.Upper == nil {
		return protocol.ErrProtocol
	}
	g.procs.killAll()
	if err := g.options.Upper.Pack(conn); err != nil {
		return err
	}
	return conn.Send(protocol.KindEOF, nil)
}
