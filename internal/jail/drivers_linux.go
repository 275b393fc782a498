package jail

import (
	"github.com/sable/sable/internal/driver"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

const driverDir = wall.Runtime + "/lib"

// drivers are for a wall that lays them down itself, because its guests are many or their system calls slow.
func drivers() (entries []Entry) {
	for _, language := range []string{"python", "javascript"} {
		for name, content := range driver.Files(language) {
			entries = append(entries, Entry{Path: wire.Text(driverDir + "/" + name), Content: string(content)})
		}
	}
	return entries
}
