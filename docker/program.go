package docker

import (
	"crypto/sha256"
	"sync"

	"github.com/sable/sable/internal/guestbin"
)

// program is a guest with its hash, which is worked out once.
type program struct {
	content []byte
	sum     [sha256.Size]byte
}

var programs struct {
	sync.Mutex
	byArch map[string]*program
}

func guestFor(arch string) (*program, error) {
	programs.Lock()
	defer programs.Unlock()
	if p := programs.byArch[arch]; p != nil {
		return p, nil
	}
	content, err := guestbin.Content(arch)
	if err != nil {
		return nil, err
	}
	if programs.byArch == nil {
		programs.byArch = map[string]*program{}
	}
	programs.byArch[arch] = &program{content, sha256.Sum256(content)}
	return programs.byArch[arch], nil
}
