package service

// openFileLimit stands in for a limit that Windows does not have.
func openFileLimit() int { return 1 << 16 }
