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
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/vm/cache"
)

const remedy = "install one (on Debian, `apt install linux-image-cloud-amd64`), or name one with --kernel"

// Kernel is ready for a monitor to load.
type Kernel struct {
	Image   string // the path of the kernel, not compressed
	modules string // the path of a part of an archive
}

// Find returns the real path of the named kernel or, if none is named, of the best in /boot.
func Find(named string) (string, error) {
	if named == "" {
		return installed("/boot")
	}
	path, err := filepath.Abs(named)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err == nil {
		err = unix.Access(path, unix.R_OK)
	}
	if info, _ := os.Stat(path); err == nil && (info == nil || !info.Mode().IsRegular()) {
		err = errors.New("it is not a file")
	}
	if err != nil {
		return "", fault.Invalidf("cannot read the kernel %q: %v; give --kernel a vmlinux or vmlinuz file that you can read", named, err)
	}
	return path, nil
}

// installed prefers a kernel that is made for VMs, and then the newest.
func installed(dir string) (string, error) {
	paths, _ := filepath.Glob(dir + "/vmlinuz-*")
	if len(paths) == 0 {
		return "", fault.Unavailablef("%s has no kernel for the VM; %s", dir, remedy)
	}
	first := paths[0]
	if paths = slices.DeleteFunc(paths, func(path string) bool { return unix.Access(path, unix.R_OK) != nil }); len(paths) == 0 {
		return "", fault.Unavailablef("this user may not read %s; have root give it mode 644, or name another kernel with --kernel", first)
	}
	rank := func(path string) []int {
		rank := make([]int, 5)
		if strings.Contains(filepath.Base(path), "-cloud-") {
			rank[0] = 1
		}
		_, _ = fmt.Sscanf(filepath.Base(path), "vmlinuz-%d.%d.%d-%d", &rank[1], &rank[2], &rank[3], &rank[4]) // as many as it has
		return rank
	}
	return filepath.EvalSymlinks(slices.MaxFunc(paths, func(a, b string) int { return slices.Compare(rank(a), rank(b)) }))
}

// ModuleFolders returns those that may hold a folder of modules for the kernel at path, best first.
// Only a boot folder vouches for what is beside it: any other might be in /tmp.
func ModuleFolders(path string) []string {
	if filepath.Base(filepath.Dir(path)) != "boot" {
		return []string{"/lib/modules"}
	}
	above := filepath.Dir(filepath.Dir(path))
	return []string{filepath.Join(above, "lib/modules"), filepath.Join(above, "usr/lib/modules"), "/lib/modules"}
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
	if err != nil && !errors.Is(err, fault.ErrInvalid) && !errors.Is(err, fault.ErrUnavailable) {
		err = cmp.Or(ctx.Err(), fault.Unavailablef("cannot prepare the kernel %s: %w; check its modules, and the room in SABLE_HOME", path, err))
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
		return nil, fault.Invalidf("%s is too large for a kernel; give --kernel a vmlinux or vmlinuz file", path)
	}
	image, err := os.ReadFile(path)
	if err == nil {
		image, err = unpack(ctx, image)
	}
	if _, named := errors.AsType[*fs.PathError](err); named || errors.Is(err, fault.ErrUnavailable) {
		return nil, err
	}
	var release string
	var major, minor int
	for rest := image; err == nil && major == 0; {
		var found bool
		if _, rest, found = bytes.Cut(rest, []byte("Linux version ")); !found {
			err = errors.New("it does not name its version")
		}
		release, _, _ = strings.Cut(string(rest[:min(len(rest), 64)]), " ")
		_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor) // other texts start with these words too
	}
	switch {
	case err != nil:
		return nil, fault.Invalidf("%s is not a Linux kernel that Sable can boot: %v; give --kernel a vmlinux or vmlinuz file for this architecture", path, err)
	case major < 5 || major == 5 && minor < 14:
		return nil, fault.Unavailablef("%s is Linux %d.%d, and the VM needs 5.14 or later; %s", path, major, minor, remedy)
	}
	return &unpacked{image, release}, nil
}
