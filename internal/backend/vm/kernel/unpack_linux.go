package kernel

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os/exec"
	"runtime"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/sable/sable/internal/base/errdefs"
)

// maxSize bounds a kernel or a module, with its debugging data.
const maxSize = 1 << 30

var (
	le         = binary.LittleEndian
	errDamaged = errors.New("it is damaged")
)

func has(data []byte, at int, magic string) bool {
	return len(data) >= at+len(magic) && string(data[at:at+len(magic)]) == magic
}

// unpack returns what monitors load directly. Firecracker takes nothing else, and QEMU boots it sooner.
func unpack(ctx context.Context, image []byte) (_ []byte, err error) {
	if runtime.GOARCH == "arm64" {
		if image, err = decompress(ctx, image); err == nil && !has(image, 56, "ARM\x64") {
			err = errors.New("it is not an arm64 Image")
		}
		return image, err
	}
	// See Documentation/arch/x86/boot.rst in Linux. The payload ends with its size.
	if has(image, 0x202, "HdrS") && len(image) > 0x250 {
		start := (int(image[0x1F1])+1)*512 + int(le.Uint32(image[0x248:]))
		end := start + int(le.Uint32(image[0x24C:]))
		if end > len(image) || end < start+4 {
			return nil, errDamaged
		}
		if !has(image, start, "\x1f\x8b") { // where that size is part of the format
			end -= 4
		}
		if image, err = decompress(ctx, image[start:end]); err != nil {
			return nil, err
		}
	}
	if !has(image, 0, "\x7fELF\x02") || !has(image, 18, "\x3e\x00") {
		return nil, errors.New("it is neither an x86-64 ELF file nor a bzImage packed with gzip, LZ4, xz or zstd")
	}
	return image, nil
}

// decompress returns data as it is if it knows no such format.
func decompress(ctx context.Context, data []byte) (_ []byte, err error) {
	var r io.Reader
	switch {
	case has(data, 0, "\x02\x21\x4c\x18"):
		r = lz4.NewReader(bytes.NewReader(data))
	case has(data, 0, "\xfd7zXZ\x00"):
		return unXZ(ctx, data)
	case has(data, 0, "\x1f\x8b"):
		r, err = gzip.NewReader(bytes.NewReader(data))
	case has(data, 0, "\x28\xb5\x2f\xfd"):
		r, err = zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1))
	default:
		return data, nil
	}
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, maxSize))
}

// unXZ needs the program, since kernels use a filter that the Go library lacks.
func unXZ(ctx context.Context, data []byte) ([]byte, error) {
	xz := exec.CommandContext(ctx, "/usr/bin/xz", "--decompress", "--stdout")
	xz.Env, xz.Stdin = []string{}, bytes.NewReader(data)
	out, err := xz.Output()
	if _, ran := errors.AsType[*exec.ExitError](err); ran {
		return nil, errDamaged
	} else if err != nil {
		return nil, errdefs.Unavailablef("the kernel or its modules are packed with xz: %v; install xz-utils", err)
	}
	return out, nil
}
