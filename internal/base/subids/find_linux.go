package subids

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// systemFolders are where programs are looked for. PATH could name a folder that a sandbox has written.
var systemFolders = []string{"/run/wrappers/bin", "/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin"}

// IDs is this user's subordinate ids.
type IDs struct {
	users, groups table
}

// table is the ids of one kind.
type table struct {
	program string   // maps them
	ranges  []string // its arguments after the process id
}

// Lack is why there are none to use: a clause with the cause, and one with the remedy.
type Lack string

func (l Lack) Error() string { return string(l) }

// Find returns protocol.RootIDs of each kind, or else a Lack.
func Find() (*IDs, error) {
	owners := []string{strconv.Itoa(os.Geteuid())}
	if me, err := user.Current(); err == nil {
		owners = append(owners, me.Username)
	}
	users, err := findTable("/etc/subuid", "newuidmap", owners, os.Geteuid())
	if err != nil {
		return nil, err
	}
	groups, err := findTable("/etc/subgid", "newgidmap", owners, os.Getegid())
	if err != nil {
		return nil, err
	}
	if forbidden, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); forbidden == 1 {
		return nil, Lack("newuidmap cannot work under no_new_privs; start Sable without that, which systemd calls NoNewPrivileges")
	}
	return &IDs{users, groups}, nil
}

func findTable(file, program string, owners []string, own int) (t table, err error) {
	if f, err := os.Open(file); err == nil {
		defer f.Close()
		t.ranges = rangesIn(f, owners, own)
	}
	if t.ranges == nil {
		return t, Lack(fmt.Sprintf("%s has fewer than %d ids for this user; have root add them with `usermod --add-subuids` and `--add-subgids`",
			file, protocol.RootIDs))
	}
	for _, dir := range systemFolders {
		if t.program = dir + "/" + program; unix.Access(t.program, unix.X_OK) == nil {
			return t, nil
		}
	}
	return t, Lack(program + " is missing; install the package uidmap, or shadow-utils")
}

// rangesIn reads lines of OWNER:FIRST:COUNT. For each range it returns the first id inside, the first
// on the host, and the count. It returns nil if they come to too few.
func rangesIn(file io.Reader, owners []string, own int) []string {
	ranges, found := []string{"0", strconv.Itoa(own), "1"}, uint64(0)
	var starts []uint64 // a range may be listed under both the name and the number
	for lines := bufio.NewScanner(file); lines.Scan(); {
		fields := strings.Split(lines.Text(), ":")
		if len(fields) != 3 || !slices.Contains(owners, fields[0]) {
			continue
		}
		first, firstErr := strconv.ParseUint(fields[1], 10, 32)
		count, countErr := strconv.ParseUint(fields[2], 10, 32)
		if firstErr != nil || countErr != nil || slices.Contains(starts, first) {
			continue
		}
		if taken := min(count, protocol.RootIDs-1-found); taken > 0 {
			ranges = append(ranges, fmt.Sprint(found+1), fmt.Sprint(first), fmt.Sprint(taken))
		}
		starts, found = append(starts, first), found+count
		if found >= protocol.RootIDs {
			return ranges
		}
	}
	return nil
}

// String tells one set of ids from another.
func (ids *IDs) String() string { return fmt.Sprint(ids.users.ranges, ids.groups.ranges) }
