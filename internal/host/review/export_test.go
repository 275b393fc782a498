package review

// BeImpatient has an apply give up at once on a lock of git's.
func BeImpatient() (restore func()) {
	before := lockPatience
	lockPatience = 0
	return func() { lockPatience = before }
}

// OnWrite has hook called before each step that changes the disk. Its error fails the step.
func OnWrite(hook func(needsRoom bool) error) (restore func()) {
	before := beforeWrite
	beforeWrite = hook
	return func() { beforeWrite = before }
}
