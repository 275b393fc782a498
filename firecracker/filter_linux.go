package firecracker

import "debug/elf"

// forGlibc reports whether a program was built against glibc, whose start-up code leaves a note.
// Firecracker has seccomp rules only for musl. Otherwise it installs a filter that allows
// everything, so the running process looks the same.
func forGlibc(program string) bool {
	f, err := elf.Open(program)
	if err != nil {
		return true // nothing shows that it has rules
	}
	defer f.Close()
	return f.Section(".note.ABI-tag") != nil
}
