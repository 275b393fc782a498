package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/sable/sable/internal/host/filesync"
)

// interruptible returns a context that a signal to end cancels, with the exit
// status for that signal as its cause. A second signal exits as soon as the changes
// to copied folders are stored, and a third at once. The guest then ends with its
// stream, and its cleanup record has the rest removed.
func interruptible(parent context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(parent)
	signals := make(chan os.Signal, 3)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	ignoreJobSignals()
	go func() {
		status := exitStatus(128 + (<-signals).(syscall.Signal))
		cancel(status)
		<-signals
		if filesync.AnyOpen() {
			go say("storing the sandbox's changes; interrupt once more to lose those that are not stored yet")
		}
		go exitAfterRescue(ctx, status) // ctx is done, so nothing more is applied
		<-signals
		os.Exit(int(status))
	}()
	return ctx
}

// exitIfStuck exits soon after a signal even if a read or write that nothing can
// interrupt, as on a full pipe, holds up the orderly end.
func exitIfStuck(ctx context.Context) {
	const patience = 5 * time.Second
	context.AfterFunc(ctx, func() {
		time.Sleep(patience)
		for filesync.Busy() { // a long copy-back is not stuck
			time.Sleep(patience)
		}
		if status := exitStatus(0); errors.As(context.Cause(ctx), &status) {
			exitAfterRescue(context.Background(), status)
		}
	})
}

// exitAfterRescue exits once no change to a copied folder is only in a sandbox.
func exitAfterRescue(hurry context.Context, status exitStatus) {
	pending := filesync.Rescue(hurry)
	time.AfterFunc(time.Second, func() { os.Exit(int(status)) }) // stderr may be the pipe that is full
	for _, err := range pending {
		sayError(err)
	}
	os.Exit(int(status))
}
