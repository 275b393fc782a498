// Package subids gives an ordinary user's processes the ids that /etc/subuid and /etc/subgid set aside for that user.
//
// In such a process's user namespace the user is root, and the subordinate ids follow from 1. Only the system's
// newuidmap and newgidmap can map them, and only once the process exists. So it starts with none, and waits for a
// line on its standard input.
package subids
