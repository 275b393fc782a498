package review

// OnWrite has hook called before each step that changes the disk. Its error fails the step.
func OnWrite(hook func(needsRoom bool) error) (restore func()) {
	before := beforeWrite
	beforeWrite = hook
	return func() { beforeWrite = before }
}
