package agent

import (
	"cmp"
	"os"
	"strconv"

	"github.com/sable/sable/internal/guest/accounts"
	"github.com/sable/sable/internal/protocol"
)

// maxOwnerName bounds a name in an entry, since the code can write the files that the names come from.
const maxOwnerName = 256

// owners holds the names of the users and the groups that own files, by id.
type owners struct{ users, groups map[int]string }

// owners returns the names that the sandbox has now.
func (g *guest) owners() *owners {
	if g.account != nil {
		return &owners{namesIn(accounts.Passwd), namesIn(accounts.Group)}
	}
	usual := func(own int) map[int]string {
		names := map[int]string{0: "root", protocol.Nobody: "nobody"}
		names[own] = protocol.User
		return names
	}
	return &owners{usual(os.Geteuid()), usual(os.Getegid())}
}

// namesIn gives each id the first name that it has in accounts.Passwd or accounts.Group.
func namesIn(file string) map[int]string {
	names := map[int]string{}
	for fields := range accountFiles.Records(file) {
		if id := accounts.ID(fields[2]); names[id] == "" && len(fields[0]) <= maxOwnerName {
			names[id] = fields[0]
		}
	}
	names[0] = cmp.Or(names[0], "root")
	return names
}

func nameOf(id uint32, names map[int]string) string {
	return cmp.Or(names[int(id)], strconv.Itoa(int(id)))
}
