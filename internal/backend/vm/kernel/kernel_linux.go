// Package kernel prepares a Linux kernel and an initial RAM disk for a VM.
package kernel

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/sable/sable/internal/backend/vm/cache"
	"github.com/sable/sable/internal/base/errdefs"
)

// Kernel is ready for a monitor to load.
type Kernel struct {
	Image   string // the path of the kernel, not compressed
	modules string // the path of a part of an archive
}

// Prepare caches the kernel at path, with the modules that it needs for the named drivers.
func Prepare(ctx context.Context, path string, drivers []string) (*Kernel, error) {
	dir, err := cache.Folder("kernels")
	if err != nil {
		return nil, err
	}
	defer cache.Prune(dir)
	// A folder's stamp changes when modules are installed in it later.
	stamps := []string{stamp(path)}
	for _, folder := range ModuleFolders(path) {
		stamps = append(stamps, stamp(folder))
	}
	k := &Kernel{Image: filepath.Join(dir, cache.Name("kernel-1", stamps[0])), modules: filepath.Join(dir, cache.Name("modules-1", stamps, drivers))}
	load := sync.OnceValues(func() (*unpacked, error) { return load(ctx, path) })
	with := func(write func(io.Writer, *unpacked) error) func(*os.File) error {
		return func(f *os.File) error {
			u, err := load()
			if err != nil {
				return err
			}
			return write(f, u)
		}
	}
	err = cache.Ensure(ctx, k.Image, nil, with(func(w io.Writer, u *unpacked) error { _, err := w.Write(u.image); return err }))
	if err == nil {
		err = cache.Ensure(ctx, k.modules, nil, with(func(w io.Writer, u *unpacked) error { return packModules(ctx, w, path, u.release, drivers) }))
	}
	if err != nil && !errors.Is(err, errdefs.ErrInvalid) && !errors.Is(err, errdefs.ErrUnavailable) {
		err = cmp.Or(ctx.Err(), errdefs.Unavailablef("cannot prepare the kernel %s: %w; check its modules, and the room in SABLE_HOME", path, err))
	}
	return k, err
}

func stamp(path string) string {
	var st syscall.Stat_t
	_ = syscall.Stat(path, &st) // one that is missing has a stamp too
	return fmt.Sprint(path, st.Ino, st.Size, st.Mtim, st.Ctim)
}

type unpacked struct {
	image   []byte
	release string // as uname gives it
}

func load(ctx context.Context, path string) (*unpacked, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxSize {
		return nil, errdefs.Invalidf("%s is too large for a kernel; give {Kernel} a vmlinux or vmlinuz file", path)
	}
	image, err := os.ReadFile(path)
	if err == nil {
		image, err = unpack(ctx, image)
	}
	if _, named := errors.AsType[*fs.PathError](err); named || errors.Is(err, errdefs.ErrUnavailable) {
		return nil, err
	}
	var release string
	var major, minor int
	for rest := image; err == nil && major == 0; {
		var found bool
		_, rest, found = bytes.Cut(rest, []byte("Linux version "))
		if !found {
			err = errors.New("it does not name its version")
		}
		release, _, _ = strings.Cut(string(rest[:min(len(rest), 64)]), " ")
		_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor) // other texts start with these words too
	}
	switch {
	case err != nil:
		return nil, errdefs.Invalidf("%s is not a Linux kernel that Sable can boot: %v; give {Kernel} a vmlinux or vmlinuz file for this architecture", path, err)
	case major < 5 || major == 5 && minor < 14:
		return nil, errdefs.Unavailablef("%s is Linux %d.%d, and the VM needs 5.14 or later; %s", path, major, minor, remedy)
	}
	return &unpacked{image, release}, nil
}
