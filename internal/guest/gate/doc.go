// Package gate serves a sandbox's host folders as FUSE file systems. It runs on the host, as a process of
// its own that is confined to those folders, since it parses what hostile code sends.
//
// Each request is judged by package policy at the path that it names, and that very path is then used, through no
// link. A change either reaches the host, once package journal has the original, or goes to a private layer.
//
// The kernel is told to keep what it has read and never to report an open, which makes reading as quick as in a
// plain folder. The gate watches the folders that the kernel knows, and tells it what the host changes.
//
// Editors and sed -i save through a temporary name. So the code waits up to half a second for a file that the host has
// only just made, if its name looks temporary or its folder holds a hidden one. On a network file system, it sees
// another machine's edit within a second. The gate keeps about 400 bytes for each entry that the sandbox's kernel has
// cached, and asks it to forget some past 256 MiB.
//
// Speed comes from not being asked. The kernel keeps entries, listings and pages for a day, and never reports an open
// or a close. That is why locks stay in the sandbox. The gate watches each folder that the kernel knows with inotify,
// and tells it what to forget. Git's refs and index are never cached, since the host's git may be running. Between
// requests the gate spins for 60 µs, unless that has lately been in vain.
//
// Inotify tells a watcher only of what passes through the mount. So if anything in the sandbox watches, the guest
// repeats each of the host's changes there, and the gate answers as if it were new, and changes nothing.
package gate
