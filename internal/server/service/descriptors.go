package service

// Descriptors divides the process's limit on open files, so that no use of them
// can starve another. What is not named here is for logs, keys and the start of a sandbox.
type Descriptors struct {
	Keyless   int // connections that have shown no key
	Keyed     int // connections of all tenants
	Sandboxes int // what sandboxes and pools keep open
}

// maxKeyless bounds the memory that clients with no key can take, however high the limit is.
const maxKeyless = 4096

// DivideDescriptors divides this process's limit.
func DivideDescriptors() Descriptors {
	eighth := max(openFileLimit()/8, 1)
	return Descriptors{Keyless: min(eighth, maxKeyless), Keyed: 3 * eighth, Sandboxes: 3 * eighth}
}
