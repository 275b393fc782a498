// Package oldgvisor makes ls and stat work on releases of gVisor before March
// 2023, such as Debian 12's. They answer EINVAL to statx's AT_NO_AUTOMOUNT, which
// coreutils 9 always passes, and a seccomp filter cannot change an argument.
package oldgvisor

import "encoding/binary"

// code is statx for amd64. It ends in a jump through a slot, whose offset follows.
var code = []byte{
	0x4d, 0x89, 0xc1, // mov r9, r8
	0x49, 0x89, 0xc8, // mov r8, rcx
	0x89, 0xd1, // mov ecx, edx
	0x80, 0xe5, 0xf7, // and ch, ~(AT_NO_AUTOMOUNT >> 8)
	0x48, 0x89, 0xf2, // mov rdx, rsi
	0x89, 0xfe, // mov esi, edi
	0xbf, 0x4c, 0x01, 0x00, 0x00, // mov edi, SYS_statx
	0xff, 0x25, // jmp [rip + offset]
}

// asanOptions is a function for amd64 that returns the text which follows it.
const asanOptions = "\x48\x8d\x05\x01\x00\x00\x00" + // lea rax, [rip + 1]
	"\xc3" + // ret
	"verify_asan_link_order=0\x00"

// Where the parts lie, in the file and in memory.
const (
	atSegments = 0x040
	atHash     = 0x100
	atSymbols  = 0x120
	atNames    = 0x180
	atReloc    = 0x1b0
	atCode     = 0x1d0
	atSlot     = 0x1f0
	atASan     = 0x200
	atDynamic  = 0x240
	size       = 0x300
)

// Library returns an ELF library for LD_PRELOAD on amd64, with two functions:
//
//	int statx(dir, path, flags, mask, out) { return syscall(SYS_statx, dir, path, flags & ~AT_NO_AUTOMOUNT, mask, out); }
//	const char *__asan_default_options() { return "verify_asan_link_order=0"; }
//
// Without the second, AddressSanitizer refuses to start after another library.
// It is laid out here so that building Sable needs no C compiler.
func Library() []byte {
	type (
		u16 = uint16
		u32 = uint32
		u64 = uint64
	)
	const (
		names                   = "\x00statx\x00syscall\x00__asan_default_options\x00"
		nameStatx, nameSyscall  = 1, 7
		nameASan                = 15
		shared, amd64           = 3, 62
		load, dynamic, gnuStack = 1, 2, 0x6474e551
		rw, rwx                 = 6, 7
		globalFunction          = 0x12
		globalData              = 6 // R_X86_64_GLOB_DAT
	)
	file := make([]byte, size)
	put := func(at int, fields ...any) {
		for _, field := range fields {
			n, _ := binary.Encode(file[at:], binary.LittleEndian, field) // each has a fixed size, and room
			at += n
		}
	}
	put(0, []byte("\x7fELF\x02\x01\x01"))
	put(16, []u16{shared, amd64}, u32(1), []u64{0, atSegments, 0}, u32(0), []u16{64, 56, 3})
	put(atSegments,
		[]u32{load, rwx}, []u64{0, 0, 0, size, size, 4096},
		[]u32{dynamic, rw}, []u64{atDynamic, atDynamic, atDynamic, size - atDynamic, size - atDynamic, 8},
		[]u32{gnuStack, rw})
	put(atHash, []u32{1, 4, 1, 0, 3}) // one bucket, four symbols, and a chain from the first function to the second
	put(atSymbols+24,
		u32(nameStatx), []u16{globalFunction, 1}, []u64{atCode, u64(len(code) + 4)},
		u32(nameSyscall), []u16{globalFunction, 0}, []u64{0, 0},
		u32(nameASan), []u16{globalFunction, 1}, []u64{atASan, u64(len(asanOptions))})
	put(atASan, []byte(asanOptions))
	put(atNames, []byte(names))
	put(atReloc, []u64{atSlot, 2<<32 | globalData})
	put(atCode, code, u32(atSlot-atCode-len(code)-4))
	// Tags and values: the hash table, names, symbols and relocations, then their sizes.
	put(atDynamic, []u64{4, atHash, 5, atNames, 6, atSymbols, 7, atReloc, 8, 24, 9, 24, 10, u64(len(names)), 11, 24})
	return file
}
