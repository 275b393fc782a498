// Package pod is what sable-guest does in the containers of a Kubernetes pod.
// Package kubernetes is the other side.
//
// A node logs all that a container's own process prints, so the stream cannot be
// the guest's standard output. It is that of a command which the host executes in
// a second container, out of the code's sight, and which passes it on over a socket.
package pod
