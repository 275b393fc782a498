package agent

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/accounts"
	"github.com/sable/sable/internal/protocol"
)

// accountOf returns the account of a call that names user, which may be empty. It is nil unless the root is writable.
func (g *guest) accountOf(user string) (*protocol.Account, error) {
	switch {
	case user == "":
		return g.account, nil
	case g.account == nil:
		return nil, protocol.ErrProtocol
	}
	return accountFiles.LookUp(user)
}

// accountFiles opens only regular files, and none in /proc.
var accountFiles accounts.Files = func(name string) (*os.File, error) {
	fd, err := openResolved(name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	if err := statRegular(fd, new(unix.Stat_t)); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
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
