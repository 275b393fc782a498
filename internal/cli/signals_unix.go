//go:build unix

package cli

import (
	"os"
	"os/signal"
	"syscall"
)

// ignoreJobSignals turns a closed pipe into a write error, so that the sandbox
// is cleaned up, and a background job's read of the terminal into end of input.
func ignoreJobSignals() { signal.Ignore(syscall.SIGPIPE, syscall.SIGTTIN) }

func notifyResize() <-chan os.Signal {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	return resized
}
