package docker

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/sable/sable/internal/guestbin"
)

// program is a guest, kept for the life of the process so that an upgrade on
// disk does not give a running host a guest of another version.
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
	f, err := guestbin.Open(arch)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var content bytes.Buffer
	if info, err := f.Stat(); err == nil {
		content.Grow(int(info.Size()) + bytes.MinRead)
	}
	if _, err := content.ReadFrom(f); err != nil {
		return nil, fmt.Errorf("reading the guest: %w", err)
	}
	if programs.byArch == nil {
		programs.byArch = map[string]*program{}
	}
	programs.byArch[arch] = &program{content.Bytes(), sha256.Sum256(content.Bytes())}
	return programs.byArch[arch], nil
}
