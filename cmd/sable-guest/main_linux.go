// The guest reads no cgroup files to size its scheduler: that costs start-up
// time, and they are out of its sight.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Command sable-guest runs inside a sandbox, and serves the host over its standard input and output. Only sable starts it,
// but for a writable root, in which it is sudo too.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"strconv"

	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/base/subids"
	"github.com/sable/sable/internal/guest/agent"
	"github.com/sable/sable/internal/guest/gate"
	"github.com/sable/sable/internal/guest/overlay"
	"github.com/sable/sable/internal/guest/setup/enclose"
	"github.com/sable/sable/internal/guest/setup/hosted"
	"github.com/sable/sable/internal/guest/setup/namespaces"
	"github.com/sable/sable/internal/guest/setup/pod"
	"github.com/sable/sable/internal/guest/setup/vminit"
	"github.com/sable/sable/internal/guest/sudo"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
	"github.com/sable/sable/internal/protocol/setup/enclosemsg"
	"github.com/sable/sable/internal/protocol/setup/hostedmsg"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
	"github.com/sable/sable/internal/workspace/gatemsg"
)

// Processes inherit the main thread's capability sets, so main must stay on it.
func init() { runtime.LockOSThread() }

func main() {
	if path.Base(os.Args[0]) == sudo.Name {
		os.Exit(sudo.Main(os.Args[1:]))
	}
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "sable-guest:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 3 && args[2] == subids.Unmapped {
		if err := subids.Await(); err != nil {
			return err
		}
	}
	switch args = append(args, "", "", ""); args[0] {
	case "serve": // inside isolation that is set up already
		stream, err := agent.TakeStream()
		if err != nil {
			return err
		}
		return agent.Serve(stream, agent.Options{})
	case "container": // started by a container runtime
		return serveContainer(agent.Options{})
	case enclosemsg.Mode: // the same, with a writable root
		return encloseContainer(args[1], args[2])
	case enclosemsg.MapIDs:
		return enclose.MapIDs(args[1])
	case "native": // the next argument, here and below, counts the descriptors that were passed
		return serveNative(args[1])
	case "forkserver": // starts a pool's guests, in namespaces beneath its own
		return serveForkServer(args[1])
	case "zygote": // executes the Python that is forked into those guests' sandboxes
		return becomeZygote(args[1])
	case "runsc": // on the host's kernel, around gVisor
		return superviseRunsc(args[1])
	case "gvisor": // on gVisor's kernel; the next argument says whether the root is writable
		return serveGVisor(args[1] == setup.GVisorRoot)
	case "monitor": // on the host, around a VM's monitor
		return superviseMonitor(args[1])
	case "vm": // as a VM's init; the next argument is the transport
		return vminit.Init(args[1])
	case "process": // confines itself, then executes "confined"
		return enterProcess()
	case "confined":
		return serveConfined(args[1])
	case hostedmsg.Mode: // in a vendor's sandbox, where it starts native or process
		return hosted.Run(os.Args[2:])
	case podmsg.Mode: // in the containers of a Kubernetes pod
		return pod.Run(args[1], args[2], args[3])
	case gatemsg.Mode: // on the host, where it serves a sandbox's host folders
		return gate.Serve(os.Stdin)
	case "sweep": // on the host, with the folder of cleanup records
		cleanup.Janitor(args[1])
		return nil
	case "own": // on the host, as root among a user's subordinate ids, with a folder of the image store
		return overlay.Own(bufio.NewReader(os.Stdin), args[1])
	case "hold": // keeps a namespace alive
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	}
	return errors.New("this program is started by sable, inside a sandbox; run `sable --help`")
}

// receive takes the stream, and reads the host's first frame from it.
func receive(descriptors string, config any) (*agent.Stream, *protocol.Conn, error) {
	count, err := strconv.Atoi(descriptors)
	if err != nil {
		return nil, nil, err
	}
	var keep []int
	for i := range count {
		keep = append(keep, setup.FirstFD+i)
	}
	stream, err := agent.TakeStream(keep...)
	if err != nil {
		return nil, nil, err
	}
	conn := protocol.NewConn(stream, protocol.MaxHostFrame)
	return stream, conn, conn.Expect(protocol.KindRequest, config)
}

func serveNative(descriptors string) error {
	var config setup.Config
	stream, conn, err := receive(descriptors, &config)
	if err != nil {
		return err
	}
	options := agent.Options{Privileged: true, HasDrivers: config.Nested}
	if c := config.Cgroup; c != nil {
		options.Cgroup = &agent.Cgroup{Join: c.Join}
		options.Cgroup.OpenCounters(c.Counters) // while the host's files are in sight
	}
	if config.Fork != nil {
		options.Zygote = zygoteOf(&config)
	}
	inside, err := namespaces.Enter(&config)
	if err := errors.Join(conn.Answer(nil, err), err); err != nil {
		return err
	}
	options.Runtime, options.Root, options.Upper = inside.Runtime, config.Overlay != nil, inside.Upper
	if inside.Upper != nil {
		options.Polled = inside.Upper.Scratch
		for _, at := range inside.Upper.Stubs {
			if slashpath.Within(at, protocol.Workspace) {
				options.Given = append(options.Given, protocol.Text(at))
			}
		}
	}
	if options.Cgroup != nil {
		options.Cgroup.Into = inside.Cgroup
	}
	return agent.Serve(stream, options)
}
