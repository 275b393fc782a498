package kubernetes

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/retry"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

const (
	heartbeatEvery = 15 * time.Second
	// answerTime bounds a listener's answer.
	answerTime = 30 * time.Second
)

// listeners are the pods that a probe tries to reach. A back end's sandboxes
// share them, and each ends with the last that uses it.
type listeners struct {
	mu      sync.Mutex
	current map[listenerKind]*listener
}

// listenerKind keeps one sandbox's bad image or class from failing another's start.
type listenerKind struct {
	image string
	class class
}

type listener struct {
	users  int // guarded by listeners.mu
	cancel context.CancelFunc
	broken atomic.Bool

	ready chan struct{}
	pod   *pod // these two are valid once ready is closed
	err   error

	asking sync.Mutex
}

// acquire starts a listener if there is none, and does not wait for it.
func (ls *listeners) acquire(c *cluster, kind listenerKind) *listener {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.current[kind]
	if l == nil || l.broken.Load() {
		ctx, cancel := context.WithCancel(context.Background())
		l = &listener{cancel: cancel, ready: make(chan struct{})}
		ls.current[kind] = l
		go l.run(ctx, c, kind)
	}
	l.users++
	return l
}

// release removes the listener's pod if this was its last user. l may be nil.
func (ls *listeners) release(l *listener) error {
	if l == nil {
		return nil
	}
	ls.mu.Lock()
	l.users--
	last := l.users == 0
	if last {
		l.broken.Store(true)
	}
	ls.mu.Unlock()
	if !last {
		return nil
	}
	l.cancel()
	<-l.ready
	if l.err != nil {
		return nil //nolint:nilerr // then there is no pod
	}
	return l.pod.discard()
}

// run starts the listener's pod, and sends it heartbeats until it is released or breaks.
func (l *listener) run(ctx context.Context, c *cluster, kind listenerKind) {
	d := newPodConfig(listenerName+"-"+strings.ToLower(rand.Text()[:16]), listenerName, kind.image, kind.class)
	d.cpus, d.cpuRequest, d.memory, d.memRequest = 1, minCPU, 2*helperMemory, helperRequest
	starting, cancel := context.WithTimeoutCause(ctx, c.options.StartTimeout, errSlow)
	l.pod, l.err = c.launch(starting, d, io.Discard, &podmsg.Request{Version: protocol.Version, Listen: true}, &podmsg.Report{})
	cancel()
	if l.err != nil {
		l.broken.Store(true)
	}
	close(l.ready)
	for retry.Sleep(ctx, heartbeatEvery) == nil && !l.broken.Load() {
		_, _ = l.heard(nil) // a failure marks it as broken
	}
}

// heard reports whether any of the addresses has connected since it was last asked about.
func (l *listener) heard(from []netip.Addr) (came bool, err error) {
	l.asking.Lock()
	defer l.asking.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), answerTime)
	defer cancel()
	if err = backend.Ask(ctx, l.pod.stream, from, &came); err != nil {
		l.broken.Store(true)
		return false, errdefs.Unavailablef("the pod's network could not be checked, because the listener %s did not answer: %v; try again", l.pod.name, err)
	}
	return came, nil
}

func (l *listener) await(ctx context.Context) error {
	select {
	case <-l.ready:
		if l.err != nil {
			return fmt.Errorf("starting the listener that checks the pod's network: %w", l.err)
		}
		return nil
	case <-ctx.Done():
		if errors.Is(context.Cause(ctx), errSlow) {
			return errdefs.Unavailablef("the listener that checks the pod's network did not start in time; see that the namespace has room for one more pod, or raise start_timeout")
		}
		return ctx.Err()
	}
}
