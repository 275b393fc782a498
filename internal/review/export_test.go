package review

// CopyNothingEarly leaves every folder in an overlay's lower layer, as in a large workspace.
func CopyNothingEarly() (restore func()) {
	before := earlyEntries
	earlyEntries = 0
	return func() { earlyEntries = before }
}
