package sable

import (
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/guestclient"
)

func TestAGuestHearsTheHostWhileFoldersAreCopiedIn(t *testing.T) {
	workspace := t.TempDir()
	if err := os.WriteFile(filepath.Join(workspace, "a"), []byte("a"), 0o600); err != nil {
		t.Fatal(err)
	}
	// yamux pools its timers, and one cannot cross into or out of simulated time.
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, func(t *testing.T) {
		fake, heard := newFake("slow", LevelContainer), make(chan bool, 1)
		fake.copies = true
		fake.serve = func(*protocol.Request, io.ReadWriteCloser) {
			time.Sleep(time.Second) // until the host has sent all that it has
			before := fake.heard.Load()
			time.Sleep(guestclient.Heartbeat / 2)
			select {
			case heard <- fake.heard.Load() > before:
			default:
			}
		}
		box, err := Open(t.Context(), fake.backend(), Spec{Workspace: workspace})
		if err == nil {
			_ = box.Close()
			t.Fatal("the start did not wait for the copy, which the guest never confirmed")
		}
		if len(heard) == 0 || !<-heard {
			t.Errorf("the host was silent during the copy, and then said: %v", err)
		}
	})
}
