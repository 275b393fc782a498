package kubernetes

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sable/sable/internal/backend/guestbin"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/retry"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

// receiveGuest is the init container's script where there is no image of the guest.
// It answers each empty line with the machine's architecture. Any other line is the size of the guest, which follows.
var receiveGuest = `trap 'exit 1' TERM; (sleep ` + strconv.Itoa(podmsg.HostTimeoutSeconds) + `; kill $$) >/dev/null 2>&1 &
while read -r size && [ -z "$size" ]; do uname -m || exit; done
head -c "$size" >` + podmsg.Guest + ` && chmod 555 ` + podmsg.Guest + ` && exec ` + podmsg.Guest + ` "$@"`

func guestFor(machine string) ([]byte, error) {
	arch := map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[machine]
	if arch == "" {
		return nil, errdefs.Unavailablef("the pod's node is a %s machine; select amd64 or arm64 nodes with node_selector", termsafe.Line(machine, 40))
	}
	return guestbin.Content(arch)
}

// upload sends the guest to the init container.
func (p *pod) upload(ctx context.Context) error {
	if err := p.awaitStart(ctx, func(state *corev1.Pod) bool { return containerStatus(state, initContainer).State.Running != nil }); err != nil {
		return err
	}
	socket, err := p.cluster.openProcess(ctx, "attach", p.name, initContainer)
	if err != nil {
		return p.explain(ctx, p.cluster.failure("attach to a pod", err))
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()

	// The runtime may pass input on before it passes output, so the question is repeated.
	asking, answered := context.WithCancel(ctx)
	var asker sync.WaitGroup
	asker.Go(func() {
		for wait := time.Duration(0); retry.Sleep(asking, wait) == nil; wait = time.Second / 2 {
			_, _ = io.WriteString(socket, "\n") // a failure shows in the answer
		}
	})
	machine, err := bufio.NewReader(socket).ReadSlice('\n')
	answered()
	asker.Wait()
	if err != nil {
		return p.explain(ctx, p.cluster.failure("send the guest to a pod", err))
	}
	program, err := guestFor(strings.TrimSpace(string(machine)))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(socket, len(program))
	if err == nil {
		_, err = socket.Write(program)
	}
	if err != nil {
		return p.explain(ctx, p.cluster.failure("send the guest to a pod", err))
	}
	_, _ = io.Copy(io.Discard, socket) // until the container ends; its status says how
	return nil
}
