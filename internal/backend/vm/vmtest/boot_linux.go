package vmtest

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend/vm/kernel"
)

// boot returns what comes of booting image, which has no modules beside it.
func (c *check) boot(image []byte, limit time.Duration) error {
	path := filepath.Join(c.TempDir(), "vmlinux")
	c.must(os.WriteFile(path, image, 0o644))
	sandbox, err := sable.Open(c.Context(), c.New(path, limit), sable.Spec{Image: c.image})
	if err == nil {
		c.must(sandbox.Close())
	}
	return err
}

// patched is the real kernel, with one text replaced by another of its length.
func (c *check) patched(text, with string) []byte {
	k, err := kernel.Prepare(c.Context(), c.kernel, nil)
	c.must(err)
	image, err := os.ReadFile(k.Image)
	c.must(err)
	if !bytes.Contains(image, []byte(text)) {
		c.Fatalf("the kernel lacks %q", text)
	}
	return bytes.ReplaceAll(image, []byte(text), []byte(with))
}

// stuckKernel prints text on the console and halts. Monitors enter it by its PVH note, in 32-bit mode.
func stuckKernel(text string) []byte {
	const address, noteAt, codeAt = 16 << 20, 64 + 2*56, 64 + 2*56 + 24
	code := []byte{0x66, 0xBA, 0xF8, 0x03} // mov dx, 0x3F8
	for _, c := range []byte(text) {
		code = append(code, 0xB0, c, 0xEE) // mov al, c; out dx, al
	}
	code = append(code, "\xF4\xEB\xFDLinux version 6.1.0-stuck "...) // hlt; jmp back
	size := uint64(len(code))
	var out bytes.Buffer
	for _, part := range []any{
		elf.Header64{
			Ident: [16]byte{0x7F, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1,
			Entry: address, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 2,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: 5, Off: codeAt, Vaddr: address, Paddr: address, Filesz: size, Memsz: size},
		elf.Prog64{Type: uint32(elf.PT_NOTE), Off: noteAt, Filesz: 24, Memsz: 24, Align: 4},
		[]uint32{4, 8, 18}, []byte("Xen\x00"), uint64(address), code,
	} {
		_ = binary.Write(&out, binary.LittleEndian, part) // each has a fixed size
	}
	return out.Bytes()
}

func hangAtBoot(c *check) {
	if runtime.GOARCH != "amd64" {
		c.Skip("the kernel that hangs is for x86-64")
	}
	// A slow machine may need a longer wait to get as far as the hang.
	var err error
	for limit := time.Second; limit < Patience; limit *= 3 {
		err = c.boot(stuckKernel("first\n\x1b[2Jstuck here\n"), limit)
		c.wantError(err, sable.ErrUnavailable, "did not boot within "+limit.String())
		if c.Failed() || strings.Contains(err.Error(), "stuck here") {
			break
		}
	}
	c.wantError(err, sable.ErrUnavailable, "first | ", "stuck here")
	if err != nil && strings.Contains(err.Error(), "\x1b") {
		c.Errorf("an escape sequence got through: %q", err)
	}
}

// The kernel looks for an init that is not there.
func panicAtBoot(c *check) {
	c.wantError(c.boot(c.patched("/init\x00", "/none\x00"), Patience), sable.ErrUnavailable, "ended while it booted", "Kernel panic - not syncing")
}

// A stock kernel is given without its modules.
func missingDrivers(c *check) {
	if !strings.HasPrefix(filepath.Base(c.kernel), "vmlinuz-6") {
		c.Skip("the kernel is not a distribution's Linux 6, whose drivers are modules")
	}
	c.wantError(c.boot(c.patched("Linux version 6", "Linux version 9"), Patience), sable.ErrUnavailable, "CONFIG_VIRTIO_", "keep the kernel's modules")
}
