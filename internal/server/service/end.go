package service

import "github.com/sable/sable"

// Why the service ends a sandbox, as the audit log, the server's log and the metrics name it.
const (
	reasonDestroyed = "destroyed"
	reasonIdle      = "idle"
	reasonAbandoned = "abandoned"
	reasonLifetime  = "lifetime"
	reasonShutdown  = "shutdown"
	reasonMemory    = "memory"
	reasonDisk      = "disk"
	reasonCrash     = "crash"
)

// endCause is why a sandbox ended, and the error of every later use of it.
type endCause struct {
	sable.Closure
	error
}

func endedBy(c Caller, reason, detail string) *endCause {
	why := sable.Closure{Reason: reason, Detail: detail}
	if c.Key != "" {
		why.Key, why.KeyTenant = c.Key, c.Tenant
	}
	return &endCause{why, why.Err()}
}

func (e *endCause) Unwrap() error { return e.error }

// expected reports whether a client asked for the end, so that nobody need be told of it.
func (e *endCause) expected() bool { return e.Reason == reasonDestroyed }

// Destroy returns when nothing of the sandbox is left, and its quota is free.
func (sb *Sandbox) Destroy(c Caller) error {
	return sb.destroy(endedBy(c, reasonDestroyed, "the sandbox was destroyed"))
}

func (sb *Sandbox) destroy(why *endCause) error {
	sb.end(why)
	<-sb.gone
	return sb.closeErr
}
