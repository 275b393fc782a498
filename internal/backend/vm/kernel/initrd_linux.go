package kernel

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol/setup/vmmsg"
)

// baseDrivers are for disks. ext4 asks for crc32c by no dependency.
var baseDrivers = []string{"virtio_mmio", "virtio_blk", "crc32c_generic", "ext4"}

// WriteInitrd writes an initial RAM disk whose init is the guest.
func (k *Kernel) WriteInitrd(w io.Writer, guest *io.SectionReader) error {
	modules, err := os.Open(k.modules)
	if err != nil {
		return err
	}
	defer modules.Close()
	a := archive{bufio.NewWriter(w)}
	for _, dir := range []string{"/dev", "/proc", "/sys", vmmsg.Modules} {
		a.header(dir, unix.S_IFDIR|0o755, 0)
	}
	a.header("/dev/console", unix.S_IFCHR|0o600, 0)
	if err := a.file("/init", guest, guest.Size()); err != nil {
		return err
	}
	if _, err := io.Copy(a, modules); err != nil {
		return err
	}
	a.header("/TRAILER!!!", 0, 0)
	return a.Flush()
}

// archive writes the "newc" format of cpio. Flush reports what failed.
type archive struct{ *bufio.Writer }

// header gives every entry the console's device number, which only a device heeds.
func (a archive) header(path string, mode uint32, size int64) {
	name := path[1:] + "\x00"
	header := "070701"
	for _, field := range []int64{0, int64(mode), 0, 0, 1, 0, size, 0, 0, 5, 1, int64(len(name)), 0} {
		header += fmt.Sprintf("%08x", field)
	}
	_, _ = a.WriteString(header + name)
	a.pad(int64(len(header) + len(name)))
}

func (a archive) pad(after int64) { _, _ = a.Write(make([]byte, -after&3)) }

func (a archive) file(path string, content io.Reader, size int64) error {
	a.header(path, unix.S_IFREG|0o755, size)
	_, err := io.CopyN(a, content, size)
	a.pad(size)
	return err
}

// packModules writes the entries for the drivers' modules, each after those that it
// depends on. A driver that has no module may be built in; if not, init says so.
// It does without modules.dep, which a package that was only unpacked lacks.
func packModules(ctx context.Context, w io.Writer, kernel, release string, drivers []string) error {
	files, a := findModules(kernel, release), archive{bufio.NewWriter(w)}
	count := 0
	var add func(names []string) error
	add = func(names []string) error {
		for _, name := range names {
			name = moduleName(name)
			file, ok := files[name]
			if !ok {
				continue
			}
			delete(files, name)
			module, err := os.ReadFile(file)
			if err == nil {
				module, err = decompress(ctx, module)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", file, err)
			}
			_, needs, _ := bytes.Cut(module, []byte("\x00depends="))
			needs, _, _ = bytes.Cut(needs, []byte{0})
			if err := add(strings.Split(string(needs), ",")); err != nil {
				return err
			}
			count++
			if err := a.file(fmt.Sprintf("%s/%02d-%s", vmmsg.Modules, count, name), bytes.NewReader(module), int64(len(module))); err != nil {
				return err
			}
		}
		return a.Flush()
	}
	return add(slices.Concat(baseDrivers, drivers))
}

func moduleName(name string) string { return strings.ReplaceAll(name, "-", "_") }

func findModules(kernel, release string) map[string]string {
	files := map[string]string{}
	for _, folder := range ModuleFolders(kernel) {
		_ = filepath.WalkDir(filepath.Join(folder, filepath.Base(release), "kernel"), func(path string, entry fs.DirEntry, err error) error {
			if name, _, ok := strings.Cut(filepath.Base(path), ".ko"); err == nil && ok && !entry.IsDir() {
				files[moduleName(name)] = path
			}
			return nil // a module that cannot be reached is one that is missing
		})
		if len(files) > 0 {
			break
		}
	}
	return files
}
