package enclose

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/agent"
	"github.com/sable/sable/internal/guest/fsdiff"
	"github.com/sable/sable/internal/guest/setup/namespaces"
	"github.com/sable/sable/internal/protocol/setup/enclosemsg"
)

// Finish is for the guest that Enter has executed, with the last of its arguments. It must be called on the main
// thread, while the stream is on descriptors 0 and 1, and returns the options for agent.Serve.
func Finish(e *enclosemsg.Enclosure, runtime string) (options agent.Options, err error) {
	options = agent.Options{Root: true, Given: e.Given}
	fd, err := strconv.Atoi(runtime)
	if err != nil {
		return options, err
	}
	defer unix.Close(fd)
	if options.Runtime, err = os.OpenRoot("/proc/self/fd/" + runtime); err != nil {
		return options, err
	}
	if agent.OnGVisor() && (opens("/proc/self/fd/0") || opens("/proc/self/fd/1")) {
		return options, errors.New("this release of gVisor would let root open the guest's stream")
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return options, err
	}
	if options.Baseline, err = fsdiff.NewBaseline(mountPoints(string(table))); err != nil {
		return options, fmt.Errorf("the container's root is not writable: %w", err)
	}
	return options, namespaces.KeepRoot()
}

func opens(file string) bool {
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}
