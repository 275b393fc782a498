package kernel

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/testing/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, path string, data []byte) string {
	t.Helper()
	must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)))
	return path
}

// vmlinux has noise, near and far repeats, and long runs.
func vmlinux(t *testing.T, release string) []byte {
	if runtime.GOARCH != "amd64" {
		t.Skip("its kernels are for x86-64")
	}
	image := append([]byte("\x7fELF\x02"), make([]byte, 13)...)
	image = append(image, "\x3e\x00Linux version %s\x00Linux version "+release+" (a@b)"...)
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		for range random.IntN(300) {
			image = append(image, byte(random.Int()))
		}
		from := random.IntN(len(image))
		image = append(image, image[from:min(len(image), from+random.IntN(600))]...)
		image = append(image, make([]byte, random.IntN(600))...)
	}
	return image
}

func pack(t *testing.T, data []byte, command string) []byte {
	t.Helper()
	args := strings.Fields(command)
	cmd := exec.Command(testenv.Program(t, args[0]), args[1:]...)
	cmd.Stdin = bytes.NewReader(data)
	out, err := cmd.Output()
	must(t, err)
	return out
}

func bzImage(payload []byte) []byte {
	image := make([]byte, 3*512+7)
	image[0x1F1] = 2
	copy(image[0x202:], "HdrS")
	le.PutUint32(image[0x248:], 7)
	le.PutUint32(image[0x24C:], uint32(len(payload)))
	return slices.Concat(image, payload, []byte("the rest"))
}

// The commands are those of the kernel's own build.
func TestEveryPackingIsUndone(t *testing.T) {
	small := vmlinux(t, "6.1.0")
	for command, want := range map[string][]byte{
		"gzip": small, "xz --check=crc32 --x86 --lzma2": small, "zstd": small,
		"lz4 -l": bytes.Repeat(small, 9<<20/len(small)), // more than one block
	} {
		t.Run(strings.Fields(command)[0], func(t *testing.T) {
			payload := pack(t, want, command)
			if command != "gzip" {
				payload = le.AppendUint32(payload, uint32(len(want)))
			}
			if got, err := unpack(t.Context(), bzImage(payload)); err != nil || !bytes.Equal(got, want) {
				t.Errorf("got %d bytes of %d, %v", len(got), len(want), err)
			}
			if _, err := unpack(t.Context(), bzImage(payload[:len(payload)/2])); err == nil {
				t.Error("half a payload is accepted")
			}
		})
	}
}

func TestBadKernelsAreExplained(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	good := vmlinux(t, "6.1.0")
	for want, image := range map[string][]byte{
		"neither an x86-64 ELF":  []byte("text"),
		"it is damaged":          bzImage(good)[:2000],
		"does not name its":      good[:37],
		"is Linux 5.10, and the": vmlinux(t, "5.10.245"),
	} {
		if _, err := Prepare(t.Context(), put(t, t.TempDir()+"/k", image), nil); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), " Kernel") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for _, path := range []string{t.TempDir(), t.TempDir() + "/absent"} {
		if _, err := Find(path); !errors.Is(err, errdefs.ErrInvalid) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestTheBestInstalledKernel(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	if _, err := installed(dir); !errors.Is(err, errdefs.ErrUnavailable) || !strings.Contains(err.Error(), "apt install") {
		t.Errorf("with none: %v", err)
	}
	for _, better := range []string{"6.9.0-1-amd64", "6.12.0-1-amd64", "6.1.0-9-cloud-amd64", "6.1.0-10-cloud-amd64"} {
		want := put(t, dir+"/vmlinuz-"+better, nil)
		if got, err := installed(dir); got != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

// entries reads a cpio archive as lines of a name and its content.
func entries(t *testing.T, data []byte) (lines []string) {
	for len(data) > 0 {
		size, err1 := strconv.ParseInt(string(data[54:62]), 16, 32)
		name, err2 := strconv.ParseInt(string(data[94:102]), 16, 32)
		must(t, errors.Join(err1, err2))
		start := (110 + name + 3) / 4 * 4
		lines = append(lines, fmt.Sprintf("%s %s %q", data[:6], data[110:110+name-1], data[start:start+size]))
		data = data[(start+size+3)/4*4:]
	}
	return lines
}

func TestModulesFollowWhatTheyNeed(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	root := t.TempDir()
	path := put(t, root+"/boot/vmlinuz", vmlinux(t, "6.1.0-test"))
	initrd := func() []string {
		k, err := Prepare(t.Context(), path, []string{"my_driver"})
		must(t, err)
		var out bytes.Buffer
		must(t, k.WriteInitrd(&out, io.NewSectionReader(strings.NewReader("guest"), 0, 5)))
		return entries(t, out.Bytes())[5:]
	}
	want := []string{`070701 init "guest"`, `070701 TRAILER!!! ""`}
	if got := initrd(); !slices.Equal(got, want) {
		t.Errorf("with no modules: got %q", got)
	}
	modules := root + "/lib/modules/6.1.0-test/kernel/"
	put(t, modules+"a/my-driver.ko.gz", pack(t, []byte("\x00depends=ring,built_in\x00"), "gzip"))
	put(t, modules+"b/ring.ko", []byte("ring"))
	put(t, modules+"b/unused.ko", nil)
	want = slices.Insert(want, 1, `070701 modules/01-ring "ring"`, `070701 modules/02-my_driver "\x00depends=ring,built_in\x00"`)
	if got := initrd(); !slices.Equal(got, want) {
		t.Errorf("with modules installed since: got %q", got)
	}
}

// Above a kernel in a folder of /tmp, anyone could make lib/modules.
func TestModulesAreTakenOnlyFromBesideABootFolder(t *testing.T) {
	root := t.TempDir()
	put(t, root+"/lib/modules/6.1.0-test/kernel/ext4.ko", []byte("planted"))
	for folder, want := range map[string]int{"boot": 1, "mine": 0} {
		if got := findModules(filepath.Join(root, folder, "vmlinux"), "6.1.0-test"); len(got) != want {
			t.Errorf("for a kernel in %s: got %v", folder, got)
		}
	}
}
