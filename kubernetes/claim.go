package kubernetes

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/filelock"
	"github.com/sable/sable/internal/state"
)

// When Sable is killed, its guests lose their streams and end, but the API keeps
// their pods. So the owner of a pod holds a claim, a locked file in SABLE_HOME,
// and whoever finds a claim unlocked removes the pod that it names. Nothing else
// is ever removed: a pod whose claim is lost as well ends, and its record stays.

const (
	claimsFolder = "kubernetes"
	sweepEvery   = time.Minute
	// unfinished is the age at which an empty claim's owner is taken to be dead.
	unfinished = time.Hour
)

// claimPrefix starts the names of claims in this namespace: their format, and which it is.
func (c *cluster) claimPrefix() string {
	sum := sha256.Sum256([]byte(c.Server + " " + c.Namespace))
	return "v1-" + hex.EncodeToString(sum[:8]) + "-"
}

// claim must come before the pod is made.
func (c *cluster) claim(pod string) (*os.File, error) {
	dir, err := state.Dir(claimsFolder)
	if err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(dir, c.claimPrefix()+pod), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		if err = filelock.Lock(f, true); err == nil {
			_, err = f.WriteString(pod + "\n") // while it is empty, a sweep leaves it alone
		}
		if err == nil {
			return f, nil
		}
		drop(f)
	}
	return nil, fault.Unavailablef("cannot record the sandbox: %v; set SABLE_HOME to a folder that you can write", err)
}

func drop(claim *os.File) {
	claim.Close()
	_ = os.Remove(claim.Name()) // a sweep may have come between
}

// release removes a pod at once, and then its claim. After a failure it goes on
// trying for as long as this process lives, and the claim stays for a later one.
func (c *cluster) release(claim *os.File, pod string) error {
	err := c.Delete(context.Background(), pod, 0)
	if err == nil {
		drop(claim)
		return nil
	}
	go func() {
		for pause := time.Second / 2; ; pause = min(2*pause, time.Minute) {
			if time.Sleep(pause); c.Delete(context.Background(), pod, 0) == nil {
				drop(claim)
				return
			}
		}
	}()
	return errors.Join(c.failure("remove the pod "+pod, err), errors.New("it is removed once the cluster answers, or at Sable's next start"))
}

// sweep removes what dead owners left. What it fails to remove waits for the next one.
func (c *cluster) sweep(ctx context.Context) {
	c.mu.Lock()
	due := time.Since(c.swept) > sweepEvery
	if due {
		c.swept = time.Now()
	}
	c.mu.Unlock()
	home, err := state.Home()
	if !due || err != nil {
		return
	}
	dir := filepath.Join(home, claimsFolder)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		pod, ours := strings.CutPrefix(entry.Name(), c.claimPrefix())
		if info, err := entry.Info(); !ours || err != nil || info.Size() == 0 && time.Since(info.ModTime()) < unfinished {
			continue
		}
		claim, err := filelock.Open(os.OpenFile, filepath.Join(dir, entry.Name()), os.O_RDWR, false)
		if err != nil {
			continue
		}
		if c.Delete(ctx, pod, 0) == nil {
			drop(claim)
		}
		claim.Close()
	}
}
