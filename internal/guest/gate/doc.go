// Package gate serves a sandbox's host folders as FUSE file systems. It runs on the host, as a process of
// its own that is confined to those folders, since it parses what hostile code sends.
//
// Each request is judged by package policy at the path that it names, and that very path is then used, through no
// link. A change either reaches the host, once package journal has the original, or goes to a private layer.
//
// The kernel is told to keep what it has read and never to report an open, which makes reading as quick as in a
// plain folder. The gate watches the folders that the kernel knows, and tells it what the host changes.
package gate
