package errdefs

import "strconv"

// Refusal is an error with which a server's recorder stops one call and leaves the
// sandbox alive. For the event of a call it means that nothing was recorded, so the call
// must not start. For one of a stream it means that the event was recorded, and the call must stop.
type Refusal struct{ Err error }

func (r Refusal) Error() string { return r.Err.Error() }
func (r Refusal) Unwrap() error { return r.Err }

// ExitStatus is an error that asks the command line for an exit status, with nothing more
// to say. As the cause of a call's cancel, it is also the exit code of that call's result.
type ExitStatus int

// Signal names the signal to end that the status stands for, or is "".
func (s ExitStatus) Signal() string {
	return map[ExitStatus]string{129: "SIGHUP", 130: "SIGINT", 143: "SIGTERM"}[s]
}

func (s ExitStatus) Error() string { return "exit status " + strconv.Itoa(int(s)) }
