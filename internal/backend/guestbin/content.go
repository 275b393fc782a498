package guestbin

import (
	"fmt"
	"io"
	"sync"
)

var kept = struct {
	sync.Mutex
	byArch map[string][]byte
}{byArch: map[string][]byte{}}

// Content returns all of what Open opens, which the caller must not change. It is kept for the
// life of the process, so that an upgrade on disk does not give a running host a guest of another version.
func Content(arch string) ([]byte, error) {
	kept.Lock()
	defer kept.Unlock()
	if content, ok := kept.byArch[arch]; ok {
		return content, nil
	}
	f, err := Open(arch)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(f)
	if err != nil {
		return nil, fmt.Errorf("reading the guest: %w", err)
	}
	kept.byArch[arch] = content
	return content, nil
}
