// Package accounts reads the users and the groups of a writable root, with no C library.
package accounts

import (
	"bufio"
	"io"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
)

// The files.
const (
	Passwd = "/etc/passwd"
	Group  = "/etc/group"
)

const (
	// maxFile bounds what is read of either, since the code can write them.
	maxFile   = 4 << 20
	maxGroups = 1024
)

// Files opens Passwd or Group.
type Files func(name string) (*os.File, error)

// LookUp reads USER[:GROUP] as Docker does. A number needs no entry, and a group that is named is the only one.
func (open Files) LookUp(spelled string) (*protocol.Account, error) {
	user, group, _ := strings.Cut(spelled, ":")
	account := &protocol.Account{Home: "/"}
	if fields := open.Find(Passwd, user); len(fields) > 5 {
		account.Name, account.UID, account.GID = fields[0], ID(fields[2]), ID(fields[3])
		if fields[5] != "" {
			account.Home = protocol.Text(fields[5])
		}
	} else if user == "root" { // even an image with no files has one
		account.Name, account.Home = user, "/root"
	} else if account.UID = ID(user); account.UID < 0 {
		return nil, errdefs.Invalidf("the sandbox has no user %.100q; name one from its /etc/passwd, or a number below %d", user, protocol.RootIDs)
	}
	if group == "" {
		account.Groups = open.groupsOf(account.Name)
	} else if fields := open.Find(Group, group); fields != nil {
		account.GID = ID(fields[2])
	} else if account.GID = ID(group); account.GID < 0 {
		return nil, errdefs.Invalidf("the sandbox has no group %.100q; name one from its /etc/group, or a number below %d", group, protocol.RootIDs)
	}
	if min(account.UID, account.GID) < 0 {
		return nil, errdefs.Invalidf("the user %.100q has an id that a sandbox lacks; give it one below %d", spelled, protocol.RootIDs)
	}
	return account, nil
}

// ID returns -1 for anything but an id that a sandbox has.
func ID(text string) int {
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil || id >= protocol.RootIDs {
		return -1
	}
	return int(id)
}

// AllGroups returns an account's own group, and then its others.
func AllGroups(account *protocol.Account) []uint32 {
	all := []uint32{uint32(account.GID)}
	for _, group := range account.Groups {
		if group != account.GID {
			all = append(all, uint32(group))
		}
	}
	return all
}

// Find returns the first line of a file that has that name or id, or nil.
func (open Files) Find(file, nameOrID string) []string {
	for fields := range open.Records(file) {
		if fields[0] == nameOrID || fields[2] == nameOrID {
			return fields
		}
	}
	return nil
}

func (open Files) groupsOf(user string) (groups []int) {
	for fields := range open.Records(Group) {
		if id := ID(fields[2]); user != "" && id >= 0 && len(groups) < maxGroups && slices.Contains(strings.Split(fields[3], ","), user) {
			groups = append(groups, id)
		}
	}
	return groups
}

// Records yields the lines that have four fields or more. A file that cannot be opened has none.
// All at once, short lines would take the guest thirty times the file's size in memory.
func (open Files) Records(file string) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		f, err := open(file)
		if err != nil {
			return
		}
		defer f.Close()
		lines := bufio.NewScanner(io.LimitReader(f, maxFile))
		for lines.Buffer(nil, maxFile); lines.Scan(); {
			if fields := strings.SplitN(lines.Text(), ":", 7); len(fields) > 3 && !yield(fields) {
				return
			}
		}
	}
}
