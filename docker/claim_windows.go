package docker

import "os"

// createHeld makes a file that takeOver refuses until it is closed. Windows
// does not remove a file that is open.
func createHeld(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// takeOver holds a file whose holder has gone.
func takeOver(path string) (*os.File, error) {
	if err := os.Remove(path); err != nil {
		return nil, err
	}
	return createHeld(path)
}
