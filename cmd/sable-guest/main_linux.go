// The guest reads no cgroup files to size its scheduler: that costs start-up
// time, and they are out of its sight.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Command sable-guest runs behind a sandbox's wall and serves the host over its
// standard input and output. Only sable starts it.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"

	"github.com/sable/sable/internal/guest"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/lease"
	"github.com/sable/sable/internal/outpost"
	"github.com/sable/sable/internal/pod"
	"github.com/sable/sable/internal/vm/boot"
	"github.com/sable/sable/internal/wire"
)

// Processes inherit the main thread's capability sets, so main must stay on it.
func init() { runtime.LockOSThread() }

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "sable-guest:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch args = append(args, "", ""); args[0] {
	case "serve": // behind a wall that is already up
		stream, err := guest.TakeStream()
		if err != nil {
			return err
		}
		return guest.Serve(stream, guest.Options{})
	case "container": // started by a container runtime
		return serveContainer()
	case "native": // this and the next three with the number of descriptors that were passed
		return serveNative(args[1])
	case "nursery": // starts those of a pool, in namespaces beneath its own
		return serveNursery(args[1])
	case "parent": // becomes the Python that is forked into them
		return becomeParent(args[1])
	case "runsc": // on the host's kernel, around gVisor
		return superviseRunsc(args[1])
	case "gvisor": // on gVisor's kernel
		return serveGVisor()
	case "monitor": // on the host, around a VM's monitor
		return superviseMonitor(args[1])
	case "vm": // as a VM's init, with the way to the host
		return boot.Init(args[1])
	case "process": // confines itself, then executes the next
		return enterProcess()
	case "confined":
		return serveConfined(args[1])
	case outpost.Mode: // in a vendor's sandbox, where it starts native or process
		return outpost.Run(os.Args[2:])
	case pod.Mode: // in the containers of a Kubernetes pod
		return pod.Run(args[1], args[2])
	case "sweep": // on the host, with the folder of leases
		lease.Janitor(args[1])
		return nil
	case "hold": // keeps a namespace alive
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	}
	return errors.New("this program is started by sable, inside a sandbox; run `sable --help`")
}

// receive takes the stream, and reads the host's first frame from it.
func receive(descriptors string, config any) (*guest.Stream, *wire.Conn, error) {
	count, err := strconv.Atoi(descriptors)
	if err != nil {
		return nil, nil, err
	}
	var keep []int
	for i := range count {
		keep = append(keep, jail.FirstFD+i)
	}
	stream, err := guest.TakeStream(keep...)
	if err != nil {
		return nil, nil, err
	}
	conn := wire.NewConn(stream, wire.MaxHostFrame)
	return stream, conn, conn.Expect(wire.KindRequest, config)
}

func serveContainer() error {
	var survey wire.Survey
	stream, conn, err := receive("0", &survey)
	if err != nil {
		return err
	}
	seen, options, err := guest.Survey(&survey)
	if err := errors.Join(conn.Answer(seen, err), err); err != nil {
		return err
	}
	return guest.Serve(stream, options)
}

func serveNative(descriptors string) error {
	var config jail.Config
	stream, conn, err := receive(descriptors, &config)
	if err != nil {
		return err
	}
	options := guest.Options{Privileged: true, HasDrivers: config.Nested}
	if c := config.Cgroup; c != nil {
		options.Cgroup = &guest.Cgroup{Join: c.Join}
		options.Cgroup.OpenCounters(c.Counters) // while the host's files are in sight
	}
	if config.Fork != nil {
		options.Parent = parentOf(&config)
	}
	inside, err := jail.Enter(&config)
	if err := errors.Join(conn.Answer(nil, err), err); err != nil {
		return err
	}
	if options.Runtime = inside.Runtime; options.Cgroup != nil {
		options.Cgroup.Into = inside.Cgroup
	}
	return guest.Serve(stream, options)
}
