package namespaces

import (
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/interp"
	"github.com/sable/sable/internal/protocol/setup"
)

const driverDir = protocol.Runtime + "/lib"

// drivers lists the interpreters' drivers as entries of the file tree. A fork server writes them once for all its sandboxes,
// and under gVisor they are written from outside, where system calls are fast.
func drivers() (entries []setup.Entry) {
	for _, language := range []string{"python", "javascript", "bash"} {
		for name, content := range interp.Files(language) {
			entries = append(entries, setup.Entry{Path: protocol.Text(driverDir + "/" + name), Content: string(content)})
		}
	}
	return entries
}
