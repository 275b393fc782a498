package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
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
