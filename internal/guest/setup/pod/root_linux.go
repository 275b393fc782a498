package pod

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/agent"
	"github.com/sable/sable/internal/guest/netproxy"
	"github.com/sable/sable/internal/guest/setup/enclose"
	"github.com/sable/sable/internal/guest/setup/namespaces"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

// handover is what encloseSandbox leaves for serveEnclosed.
type handover struct {
	podmsg.Request
	User       string
	OwnNetwork bool
}

// encloseSandbox executes the guest as the root of a user namespace, with a network namespace unless the pod has no
// network. The stream is on descriptors 0 and 1. It answers the host only if it fails.
func encloseSandbox(request *podmsg.Request, imageUser ids) error {
	h, flags := handover{Request: *request, User: imageUser.spelled(), OwnNetwork: !hasNoNetwork()}, uintptr(0)
	if h.OwnNetwork {
		flags = unix.CLONE_NEWNET
	}
	text, err := json.Marshal(h)
	if err == nil {
		err = enclose.Enter(request.Root, flags, podmsg.Mode, podmsg.Enclosed, string(text))
	}
	return refuse(err)
}

func refuse(err error) error {
	return errors.Join(protocol.NewConn(os.Stdin, protocol.MaxHostFrame).Answer(nil, err), err)
}

func serveEnclosed(text, runtime string) error {
	var h handover
	if err := json.Unmarshal([]byte(text), &h); err != nil {
		return err
	}
	if h.OwnNetwork && !agent.OnGVisor() { // whose loopback is up from the start, and takes no routes
		if err := errors.Join(namespaces.RaiseLoopback(), netproxy.AddRoutes(h.Routes)); err != nil {
			return refuse(fmt.Errorf("setting up a network namespace: %w", err))
		}
	} else if h.OwnNetwork {
		_ = namespaces.RaiseLoopback()
	}
	// The pod names no working directory, so this is the image's.
	dir, _ := unix.Getwd()
	if dir == "/" {
		dir = ""
	}
	options, err := enclose.Finish(h.Root, runtime)
	if err = errors.Join(err, unix.Chdir("/")); err != nil {
		return refuse(err)
	}
	return serve(&h.Request, options, func(report *podmsg.Report) {
		report.User, report.WorkDir = h.User, dir
		// The runtime adds root's, where the image sets none.
		report.Env = slices.DeleteFunc(report.Env, func(variable string) bool { return variable == "HOME=/root" || variable == "HOME=/" })
	})
}

// ids are those of the stream's container, which in a pod with a writable root runs as the image's USER.
type ids struct{ UID, GID uint32 }

// spelled returns "" for root, since a runtime takes the lack of a USER to mean that. The kubelet drops a USER's group.
func (i ids) spelled() string {
	uid, gid := strconv.Itoa(int(i.UID)), strconv.Itoa(int(i.GID))
	found, err := user.LookupId(uid)
	switch {
	case i == ids{}:
		return ""
	case err == nil && found.Gid == gid: // it then has its other groups too
		return found.Username
	}
	return uid + ":" + gid
}
