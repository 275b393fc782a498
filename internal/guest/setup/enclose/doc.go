// Package enclose gives a guest that a container runtime has started as root a user namespace, in which the code
// may be root too. Package enclosemsg is the other side.
package enclose
