package agent

import (
	"bufio"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
)

const (
	passwdFile = "/etc/passwd"
	groupFile  = "/etc/group"
	// maxAccountFile bounds what is read of either, since the code can write them.
	maxAccountFile = 4 << 20
	maxGroups      = 1024
)

// accountOf returns the account of a call that names user, which may be empty. It is nil unless the root is writable.
func (g *guest) accountOf(user string) (*protocol.Account, error) {
	switch {
	case user == "":
		return g.account, nil
	case g.account == nil:
		return nil, protocol.ErrProtocol
	}
	return lookUpAccount(user)
}

// lookUpAccount reads USER[:GROUP] as Docker does. A number needs no entry, and a group that is named is the only one.
func lookUpAccount(spelled string) (*protocol.Account, error) {
	user, group, _ := strings.Cut(spelled, ":")
	account := &protocol.Account{Home: "/"}
	if fields := findRecord(passwdFile, user); len(fields) > 5 {
		account.Name, account.UID, account.GID = fields[0], idIn(fields[2]), idIn(fields[3])
		if fields[5] != "" {
			account.Home = protocol.Text(fields[5])
		}
	} else if user == "root" { // even an image with no files has one
		account.Name, account.Home = user, "/root"
	} else if account.UID = idIn(user); account.UID < 0 {
		return nil, errdefs.Invalidf("the sandbox has no user %.100q; name one from its /etc/passwd, or a number below %d", user, protocol.RootIDs)
	}
	if group == "" {
		account.Groups = groupsOf(account.Name)
	} else if fields := findRecord(groupFile, group); fields != nil {
		account.GID = idIn(fields[2])
	} else if account.GID = idIn(group); account.GID < 0 {
		return nil, errdefs.Invalidf("the sandbox has no group %.100q; name one from its /etc/group, or a number below %d", group, protocol.RootIDs)
	}
	if min(account.UID, account.GID) < 0 {
		return nil, errdefs.Invalidf("the user %.100q has an id that a sandbox lacks; give it one below %d", spelled, protocol.RootIDs)
	}
	return account, nil
}

// idIn returns -1 for anything but an id that a sandbox has.
func idIn(text string) int {
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil || id >= protocol.RootIDs {
		return -1
	}
	return int(id)
}

// findRecord returns the first line of passwdFile or groupFile that has that name or id, or nil.
func findRecord(file, nameOrID string) []string {
	for _, fields := range records(file) {
		if fields[0] == nameOrID || fields[2] == nameOrID {
			return fields
		}
	}
	return nil
}

func groupsOf(user string) (groups []int) {
	for _, fields := range records(groupFile) {
		if id := idIn(fields[2]); user != "" && id >= 0 && len(groups) < maxGroups && slices.Contains(strings.Split(fields[3], ","), user) {
			groups = append(groups, id)
		}
	}
	return groups
}

// records returns the lines that have four fields or more. A file that is missing, or is no regular one, has none.
func records(file string) (all [][]string) {
	fd, err := openResolved(file, unix.O_RDONLY)
	if err != nil {
		return nil
	}
	f := os.NewFile(uintptr(fd), file)
	defer f.Close()
	if statRegular(fd, new(unix.Stat_t)) != nil {
		return nil
	}
	lines := bufio.NewScanner(io.LimitReader(f, maxAccountFile))
	for lines.Buffer(nil, maxAccountFile); lines.Scan(); {
		if fields := strings.SplitN(lines.Text(), ":", 7); len(fields) > 3 {
			all = append(all, fields)
		}
	}
	return all
}

// withAccount adds the variables that name a user, where env lacks them.
func withAccount(env []protocol.Text, account *protocol.Account) []protocol.Text {
	for name, value := range account.Env() {
		if !slices.ContainsFunc(env, func(v protocol.Text) bool { return strings.HasPrefix(string(v), name+"=") }) {
			env = append(env, protocol.Text(name+"="+value))
		}
	}
	return env
}
