// Package sudo is sable-guest under the name sudo, in a sandbox whose root is writable.
//
// No program gains a privilege under no_new_privs, so this one asks the agent. The agent starts the same program again
// as root, as part of the caller's call and under its limits, and hands it the connection. That monitor takes the
// caller's command, descriptors and folder, becomes the command's parent, and passes signals and the exit status on.
// The agent reads nothing of this but who the caller is. Everyone in the sandbox may become anyone in it.
//
//	sudo ══ the monitor ── the command
package sudo
