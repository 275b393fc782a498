package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// interruptible returns a context that a signal to end cancels, with the exit
// status for that signal as its cause. A second signal exits at once: the guest
// then ends with its stream, and the lease removes the rest.
func interruptible(parent context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(parent)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	ignoreJobSignals()
	go func() {
		status := exitStatus(128 + (<-signals).(syscall.Signal))
		cancel(status)
		<-signals
		os.Exit(int(status))
	}()
	return ctx
}

// exitIfStuck exits soon after a signal even if a read or write that nothing can
// interrupt, as on a full pipe, holds up the orderly end.
func exitIfStuck(ctx context.Context) {
	context.AfterFunc(ctx, func() {
		time.Sleep(5 * time.Second)
		if status := exitStatus(0); errors.As(context.Cause(ctx), &status) {
			os.Exit(int(status))
		}
	})
}
