//go:build unix

package cli

import (
	"os"
	"syscall"
)

// replaceProcess runs program with this process's arguments, and returns only if that fails.
func replaceProcess(program string, env []string) (exitStatus, error) {
	return 0, syscall.Exec(program, os.Args, env)
}
