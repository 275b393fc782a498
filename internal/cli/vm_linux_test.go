package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// None of these gets as far as a boot, since the PATH has no monitor that works.
func TestVMsAreRefusedWithTheRemedy(t *testing.T) {
	dir := t.TempDir()
	kernel, config := filepath.Join(dir, "vmlinux"), filepath.Join(dir, "sable.yaml")
	for path, content := range map[string]string{
		kernel: "",
		config: "templates:\n  default: {backend: qemu, kernel: absent, unsafe_emulation: true}\n  automatic: {unsafe_emulation: true}\n",
	} {
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", t.TempDir())
	for _, c := range []struct {
		line   string
		status int
		want   []string
	}{
		{"run -c 1 --isolation vm", 125, []string{"firecracker is not on PATH", "apt install qemu-system-x86"}},
		{"run -c 1 --isolation vm --unsafe-emulation", 125, []string{"never chosen automatically"}},
		{"run -c 1 --backend native --kernel " + kernel, 125, []string{"--kernel is for the firecracker and qemu"}},
		{"run -c 1 --runtime runsc --kernel " + kernel, 125, []string{"leave one of them out"}},
		{"run -c 1 --backend firecracker --kernel " + kernel + " --workspace " + dir, 125, []string{"could replace it"}},
		{"run -c 1 --config " + config, 125, []string{"cannot read the kernel", dir + "/absent"}},
		{"run -c 1 --config " + config + " --kernel " + kernel, 125, []string{"not on PATH"}},
		{"run -c 1 --config " + config + " --template automatic", 125, []string{"never chosen automatically"}},
		{"exec --config " + config + " --backend native /bin/echo ran", 0, []string{"ran"}},
		{"doctor --kernel " + kernel, 1, []string{"firecracker  does not work: firecracker is not on PATH", "/releases", "apt install qemu-system-x86"}},
		{"doctor --backend qemu --kernel " + dir, 1, []string{"it is not a file"}},
	} {
		got := runCLI("", strings.Fields(c.line)...)
		for _, want := range c.want {
			if got.status != c.status || !strings.Contains(got.stdout+got.stderr, want) {
				t.Errorf("%s: got %+v, want %q", c.line, got, want)
			}
		}
	}
}

func TestRemovingTheHostImageFreesItsDisks(t *testing.T) {
	home := t.TempDir()
	t.Setenv("SABLE_HOME", home)
	wantImageCommand(t, nil, "rm host", 0, "^$", "^$")
	disk := filepath.Join(home, "vm/disks/disk-1-host")
	for _, path := range []string{disk, disk + ".lock"} {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	wantImageCommand(t, nil, "rm host", 0, "^$", "^$")
	if _, err := os.Stat(disk); !os.IsNotExist(err) {
		t.Errorf("the disk: %v", err)
	}
}
