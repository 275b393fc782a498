package packages

import "slices"

// Whoever writes scripts can ask for any number of sets, so their layers have a
// bound between them. These are variables so that tests can lower them.
var (
	maxTransient           = 200
	maxTransientSize int64 = 10 << 30
)

// entryCost is about what an empty file takes on a disk.
const entryCost = 4096

// trim frees the transient layers that are beyond the bound, the longest unused
// first. It spares the one that was just installed, and those that sandboxes have.
func (s *Store) trim(spared string) {
	records := slices.DeleteFunc(s.List(), func(r Record) bool { return !r.Transient })
	slices.SortFunc(records, func(a, b Record) int { return b.Used.Compare(a.Used) })
	var size int64
	for i, r := range records {
		if size += r.Size + r.Entries*entryCost; r.ID != spared && (i >= maxTransient || size > maxTransientSize) {
			_ = s.Remove(r.ID) // one that is in use waits for the next
		}
	}
}
