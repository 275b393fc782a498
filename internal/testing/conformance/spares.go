//go:build unix

package conformance

import (
	"context"
	"errors"
	"testing"

	"github.com/sable/sable"
)

// spares are sandboxes that one case has finished with and another may take, since a start
// is most of what a case costs under stronger isolation.
type spares struct {
	idle chan *sable.Sandbox
}

func newSpares(t *testing.T) *spares {
	s := &spares{idle: make(chan *sable.Sandbox, 4)}
	t.Cleanup(func() {
		for len(s.idle) > 0 {
			if err := (<-s.idle).Close(); err != nil {
				t.Error(err)
			}
		}
	})
	return s
}

// used is a sandbox with the default spec and an empty workspace, in which other cases may
// have run. The case must leave no process in it. A pool's is fresh, for the first call's sake.
func (c *check) used() *testSandbox {
	c.Helper()
	if c.target.Pool != nil || whole() {
		return c.fresh()
	}
	var sandbox *sable.Sandbox
	select {
	case sandbox = <-c.spares.idle:
	default:
		var err error
		sandbox, err = sable.Open(c.Context(), c.target.Backend, c.spec(sable.Spec{}))
		c.must(err)
	}
	c.Cleanup(func() {
		if !c.Failed() && c.emptied(sandbox) {
			select {
			case c.spares.idle <- sandbox:
				return
			default:
			}
		}
		c.must(sandbox.Close())
	})
	return &testSandbox{sandbox, c}
}

func (c *check) emptied(sandbox *sable.Sandbox) bool {
	ctx := context.WithoutCancel(c.Context())
	entries, err := sandbox.ReadDir(ctx, ".")
	for _, entry := range entries {
		err = errors.Join(err, sandbox.Remove(ctx, entry.Name))
	}
	if err != nil {
		c.Errorf("emptying the workspace: %v", err)
	}
	return err == nil
}
