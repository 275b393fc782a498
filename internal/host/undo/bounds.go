package undo

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sable/sable/internal/base/lockfile"
)

const (
	// tallyFile, beside the sandboxes' folders, says how much the store holds, when that was last counted, and its last bound.
	// With it a step that closes need not list the store.
	tallyFile = "tally"
	// recountAfter is how long a step that was killed may stay uncounted, and one that is too old unnoticed.
	recountAfter = time.Hour
	// stepCost is the room that a step's folder takes, and the unused end of its log's last block.
	stepCost = 8 << 10
)

func (step Step) tooOld() bool { return time.Since(step.Began) > KeptFor }

// tally is the content of tallyFile. The zero value is out of date.
type tally struct{ total, counted, limit int64 }

func parseTally(text []byte) (t tally) {
	if _, err := fmt.Sscan(string(text), &t.total, &t.counted, &t.limit); err != nil {
		return tally{}
	}
	return t
}

// keepBounds adds to the tally, and sweeps if that is past limit or out of date. What fails is left to the next step.
func keepBounds(store string, added, limit int64) {
	withTally(store, func(t *tally) {
		t.total, t.limit = t.total+added, limit
		if age := time.Since(time.Unix(t.counted, 0)); t.total > limit || age > recountAfter || age < 0 {
			t.total, t.counted = sweep(store, limit), time.Now().Unix()
		}
	})
}

// withTally has change update the tally, under its lock.
func withTally(store string, change func(*tally)) {
	file, err := lockfile.Own(filepath.Join(store, tallyFile))
	if err != nil {
		return
	}
	defer file.Close()
	text := make([]byte, 64)
	n, _ := file.Read(text)
	t := parseTally(text[:n])
	change(&t)
	_, _ = file.WriteAt(fmt.Appendf(nil, "%20d %20d %20d\n", t.total, t.counted, t.limit), 0)
}

// MakeRoom drops the oldest steps until that many bytes are free, but only if the store has so much to give.
func MakeRoom(bytes int64) {
	store, err := storeDir()
	if err != nil {
		return
	}
	text, _ := os.ReadFile(filepath.Join(store, tallyFile)) // a new store has none
	if t := parseTally(text); t.total > bytes {
		withTally(store, func(t *tally) { t.total = sweep(store, t.total-bytes) })
	}
}

// sweep brings the store within its bounds, and returns what it then holds. Only a tenant that
// has more than an equal share loses steps for room, so that one cannot push out the others'.
func sweep(store string, limit int64) (total int64) {
	all, _ := list(store) // what is missed waits for the next sweep
	held := map[string]int64{}
	for _, s := range all {
		for _, step := range s.Steps {
			if !step.Open { // it is added when it closes
				total += step.Bytes + stepCost
				held[s.tenant] += step.Bytes + stepCost
			}
		}
	}
	// A store that is full is left with some room, or each step would sweep again.
	if total > limit {
		limit -= limit / 16
	}
	// The second round is needed only if the newest step alone is more than a share.
	for round, share := range []int64{limit / int64(max(len(held), 1)), 0} {
		if round > 0 && total <= limit {
			break
		}
		evict(all, func(of *Sandbox, step Step, newest bool) bool {
			goes := step.tooOld() || total > limit && !newest && held[of.tenant] > share
			if goes {
				total -= step.Bytes + stepCost
				held[of.tenant] -= step.Bytes + stepCost
			}
			return goes
		})
	}
	return total
}

// evict offers each closed step to goes, the oldest first, and removes those that it accepts.
func evict(all []*Sandbox, goes func(of *Sandbox, step Step, newest bool) bool) {
	type owned struct {
		Step
		of *Sandbox
	}
	var closed []owned
	for _, s := range all {
		for _, step := range s.Steps {
			if !step.Open {
				closed = append(closed, owned{step, s})
			}
		}
	}
	slices.SortFunc(closed, func(a, b owned) int { return a.Began.Compare(b.Began) })
	for i, step := range closed {
		if goes(step.of, step.Step, i == len(closed)-1) {
			if mark, err := os.OpenFile(filepath.Join(step.of.dir, evictedMark), os.O_CREATE|os.O_EXCL, 0o600); err == nil {
				mark.Close()
			}
			step.of.Evicted = true
			_ = step.of.remove(step.Step) // the next sweep tries again
		}
	}
	for _, s := range all {
		s.tidy()
	}
}

// remove renames a step first, so that nobody finds half of one.
func (s *Sandbox) remove(step Step) error {
	gone := step.Dir + ".gone"
	if err := os.Rename(step.Dir, gone); err != nil && !os.IsNotExist(err) {
		return err
	}
	if i := slices.Index(s.Steps, step); i == 0 {
		s.Steps = s.Steps[1:]
	} else if i > 0 {
		s.Steps = slices.Delete(s.Steps, i, i+1)
	}
	return os.RemoveAll(gone)
}

// tidy removes what a kill has left, and the folder itself once it has neither a step nor an owner.
func (s *Sandbox) tidy() {
	if len(s.leftovers) == 0 && (s.Running || len(s.Steps) > 0) {
		return
	}
	lock, err := lockfile.TryLock(filepath.Join(s.dir, ownerLock))
	if err != nil {
		return
	}
	defer lockfile.RemoveWithFolder(lock)
	now := read(s.dir) // an owner may have come and gone since the listing
	for _, name := range s.leftovers {
		if !slices.ContainsFunc(now.Steps, func(step Step) bool { return filepath.Base(step.Dir) == name }) {
			_ = os.RemoveAll(filepath.Join(s.dir, name)) // the next sweep tries again
		}
	}
	if len(now.Steps) == 0 {
		_ = os.Remove(filepath.Join(s.dir, evictedMark)) // most have neither
		_ = os.RemoveAll(s.WorkDir())
	}
}
