// Package namespaces sets up the isolation that is made of mounts and namespaces. It runs in sable-guest, in fresh
// namespaces and before any code, and ends by giving up its privileges.
package namespaces
