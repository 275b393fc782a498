package agent

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/interp"
)

// runtimeDir holds drivers and scripts. It is apart from the scratch space, so
// code can still be run to clean up a full disk.
type runtimeDir struct {
	root       *os.Root
	hasDrivers bool

	mu        sync.Mutex
	languages []string // whose drivers are written
	kept      []string // scripts of finished calls whose background jobs may need them
}

func openRuntime(root *os.Root, dir string) (*runtimeDir, error) {
	if root == nil {
		var err error
		if root, err = os.OpenRoot(dir); err != nil {
			return nil, fmt.Errorf("opening the folder for drivers: %w", err)
		}
	}
	r := &runtimeDir{root: root}
	return r, r.edit(func() error { return r.write(interp.FigureHook, interp.Files(interp.FigureHook)) })
}

// edit opens the folder for the length of change. On back ends that cannot
// mount it read-only, the modes keep honest code out.
func (r *runtimeDir) edit(change func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.root.Chmod(".", 0o755) // it need not be the guest's own
	defer func() { _ = r.root.Chmod(".", 0o555) }()
	return change()
}

// prepare writes what a call needs.
func (r *runtimeDir) prepare(call *protocol.Call) error {
	if call.Script == nil && (call.Library == "" || r.hasDrivers) {
		return nil
	}
	err := r.edit(func() error {
		if err := r.writeDrivers(call.Library); err != nil || call.Script == nil {
			return err
		}
		return r.writeForCall(call, map[string][]byte{string(call.Script.Name): call.Script.Source})
	})
	if err != nil {
		return fmt.Errorf("storing the code in the sandbox: %w", err)
	}
	if call.Script != nil {
		call.Script.Source = nil // the call may last long
	}
	return nil
}

// writeForCall makes room by removing the oldest scripts that were kept.
func (r *runtimeDir) writeForCall(call *protocol.Call, files map[string][]byte) error {
	for ; ; r.kept = r.kept[1:] {
		err := r.write(scriptDir(call), files)
		if !errors.Is(err, unix.ENOSPC) || len(r.kept) == 0 {
			return err
		}
		r.remove(r.kept[0])
	}
}

func (r *runtimeDir) writeDrivers(language string) error {
	if r.hasDrivers || slices.Contains(r.languages, language) {
		return nil
	}
	err := r.write("lib", interp.Files(language))
	if err == nil {
		r.languages = append(r.languages, language)
	}
	return err
}

// write adds those of the files that dir lacks.
func (r *runtimeDir) write(dir string, files map[string][]byte) error {
	if len(files) == 0 {
		return nil
	}
	if err := r.root.Mkdir(dir, 0o755); errors.Is(err, os.ErrExist) {
		_ = r.root.Chmod(dir, 0o755)
	}
	defer func() { _ = r.root.Chmod(dir, 0o555) }()
	for name, data := range files {
		name = path.Join(dir, name)
		f, err := r.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
		if errors.Is(err, os.ErrExist) {
			continue
		}
		if err != nil {
			return err
		}
		_, err = f.Write(data)
		if err = errors.Join(err, f.Close()); err != nil {
			_ = r.root.Remove(name)
			return err
		}
	}
	return nil
}

// release removes a call's script, unless processes that may read it live on.
func (r *runtimeDir) release(call *protocol.Call, inUse bool) {
	if call.Script == nil {
		return
	}
	_ = r.edit(func() error {
		if inUse {
			r.kept = append(r.kept, scriptDir(call))
		} else {
			r.remove(scriptDir(call))
		}
		return nil
	})
}

func (r *runtimeDir) remove(dir string) {
	_ = r.root.Chmod(dir, 0o755)
	_ = r.root.RemoveAll(dir)
}

func scriptDir(call *protocol.Call) string { return strconv.FormatUint(call.ID, 10) }
