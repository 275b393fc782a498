// Package apparmor writes the profile that lets a program make user namespaces
// where AppArmor keeps them from ordinary users, as on Ubuntu 24.04.
//
// AppArmor attaches a profile by the path of the program, with links resolved. A
// profile that is unconfined passes on to whatever the program runs, so it also
// covers sable-guest, whether that runs from a file or from a copy in memory.
package apparmor

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
)

// namePrefix starts the name of every profile of Sable's.
const namePrefix = "sable"

// InstallCommand returns a shell command that installs and loads the profile for this program.
func InstallCommand() (string, error) {
	program, err := os.Executable() // on Linux, the kernel's own path for it
	if err != nil {
		return "", fmt.Errorf("finding this program's path: %w", err)
	}
	return installCommand(program), nil
}

// installCommand names the profile and its file for the path, so that each install keeps its own.
func installCommand(program string) string {
	sum := sha256.Sum256([]byte(program))
	name := fmt.Sprintf("%s-%x", namePrefix, sum[:6])
	profile := fmt.Sprintf(`abi <abi/4.0>, profile %s "%s" flags=(unconfined) { userns, }`, name, literal(program))
	return fmt.Sprintf(`printf '%%s\n' '%s' | sudo tee /etc/apparmor.d/%s && sudo apparmor_parser -r /etc/apparmor.d/%[2]s`, profile, name)
}

// literal spells a path so that it matches only itself. Any byte that could mean
// something to AppArmor, a shell or a terminal becomes an octal escape.
func literal(path string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-"
	var spelled strings.Builder
	for _, b := range []byte(path) {
		if strings.IndexByte(plain, b) >= 0 {
			spelled.WriteByte(b)
		} else {
			fmt.Fprintf(&spelled, `\%03o`, b)
		}
	}
	return spelled.String()
}

// IsOurs reports whether a process's label, as in /proc/self/attr/apparmor/current, is a profile of Sable's.
func IsOurs(label string) bool {
	return strings.HasPrefix(label, namePrefix) && strings.HasSuffix(strings.TrimSpace(label), " (unconfined)")
}
