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

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/guestbin"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/kube"
	"github.com/sable/sable/internal/pod"
)

// receiveGuest is the init container's script where there is no image of the guest.
// It answers each empty line with the machine, and takes a number for the guest's size.
var receiveGuest = `trap 'exit 1' TERM; (sleep ` + strconv.Itoa(pod.Patience) + `; kill $$) >/dev/null 2>&1 &
while read -r size && [ -z "$size" ]; do uname -m || exit; done
head -c "$size" >` + pod.Guest + ` && chmod 555 ` + pod.Guest + ` && exec ` + pod.Guest + ` "$@"`

func guestFor(machine string) ([]byte, error) {
	arch := map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[machine]
	if arch == "" {
		return nil, fault.Unavailablef("the pod's node is a %s machine; select amd64 or arm64 nodes with node_selector", inert.Line(machine, 40))
	}
	return guestbin.Content(arch)
}

// upload sends the guest to the init container.
func (p *remote) upload(ctx context.Context) error {
	if err := p.awaitStart(ctx, func(state *kube.Pod) bool { return state.Container(supplier).State.Running != nil }); err != nil {
		return err
	}
	socket, err := p.cluster.Attach(ctx, p.name, supplier)
	if err != nil {
		return p.blame(ctx, p.cluster.failure("attach to a pod", err))
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()

	// The runtime may pass input on before it passes output, so the question is repeated.
	asking, answered := context.WithCancel(ctx)
	var asker sync.WaitGroup
	asker.Go(func() {
		for ; asking.Err() == nil; sleep(asking, time.Second/2) {
			_, _ = io.WriteString(socket, "\n") // a failure shows in the answer
		}
	})
	machine, err := bufio.NewReader(socket).ReadSlice('\n')
	answered()
	asker.Wait()
	if err != nil {
		return p.blame(ctx, p.cluster.failure("send the guest to a pod", err))
	}
	program, err := guestFor(strings.TrimSpace(string(machine)))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(socket, len(program))
	for ; err == nil && len(program) > 0; program = program[min(len(program), 256<<10):] {
		_, err = socket.Write(program[:min(len(program), 256<<10)])
	}
	if err != nil {
		return p.blame(ctx, p.cluster.failure("send the guest to a pod", err))
	}
	_, _ = io.Copy(io.Discard, socket) // until the container ends; its status says how
	return nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
