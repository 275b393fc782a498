package review

// CopyNothingEarly leaves every folder in an overlay's lower folder, as in a large workspace.
func CopyNothingEarly() (restore func()) {
	before := earlyEntries
	earlyEntries = 0
	return func() { earlyEntries = before }
}

// OnWrite has hook called before each step that changes the disk. Its error fails the step.
func OnWrite(hook func(needsRoom bool) error) (restore func()) {
	before := beforeWrite
	beforeWrite = hook
	return func() { beforeWrite = before }
}
