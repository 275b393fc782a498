package kubernetes

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/retry"
)

// When Sable is killed, its guests lose their streams and end, but the API keeps
// their pods. So the owner of a pod holds a claim, a locked file in SABLE_HOME,
// and whoever finds a claim unlocked removes the pod that it names. Nothing else
// is ever removed: a pod whose claim is lost as well ends, and its record stays.

// release removes a pod at once, and then its claim. After a failure it goes on
// trying for as long as this process lives, and the claim stays for a later one.
func (c *cluster) release(claim *os.File, pod string) error {
	remove := func() error {
		err := c.deletePod(context.Background(), pod, 0)
		if err == nil {
			_ = lockfile.Remove(claim) // or the next sweep does
		}
		return err
	}
	err := remove()
	if err == nil {
		return nil
	}
	go retry.Policy{First: retryPolicy.First, Longest: time.Minute, Jitter: retryPolicy.Jitter}.Do(context.Background(), remove) //nolint:errcheck // it ends only with success
	return errors.Join(c.failure("remove the pod "+pod, err), errors.New("it is removed once the cluster answers, or at Sable's next start"))
}

// sweep removes what dead owners left, unless it has done so lately. What it fails to remove waits for the next one.
func (c *cluster) sweep(ctx context.Context) {
	if c.sweeps.Allow() {
		c.claims.Sweep(func(pod string) error { return c.deletePod(ctx, pod, 0) })
	}
}
