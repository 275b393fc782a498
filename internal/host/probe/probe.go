// Package probe holds the programs that try to get past a sandbox's guards. The
// conformance suite and `sable doctor` both run them, so each is written once.
//
// A probe is Python. It aims only at canaries (harmless files and listeners that its
// caller made), and it ends by itself if no guard stops it.
package probe

import (
	"encoding/json"
	"strings"
)

// Attempts are ways past one guard. Each is a line of Python that raises OSError if it is refused.
type Attempts struct {
	Setup string // Python that runs first
	Ways  []string
}

// Source returns a program that tries each way, and prints those that worked.
func (a Attempts) Source() string {
	ways, _ := json.Marshal(append([]string{}, a.Ways...)) // a JSON list of strings is a Python list too
	return `import os, sys
def need(true):
    if not true: raise OSError()
` + a.Setup + `
for way in ` + string(ways) + `:
    try: exec(way)
    except OSError: continue
    print(way)
`
}

// All returns what the program prints if nothing stops it.
func (a Attempts) All() string { return strings.Join(a.Ways, "\n") + "\n" }
