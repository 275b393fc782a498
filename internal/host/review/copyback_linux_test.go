package review_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sable/sable/internal/guest/fsdiff"
	"github.com/sable/sable/internal/host/filesync"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/testing/testenv"
)

var copyBackSeeds = flag.Int("copyback.seeds", 8, "how many random trees the copy-back is tried on")

// replay is a guest that reports some changes once, and serves their content from the folders that they name.
type replay struct{ changes, due []protocol.Entry }

func (r *replay) Changes(_ context.Context, each func([]protocol.Entry) error) (protocol.Listed, error) {
	due := r.due
	r.due = nil
	return protocol.Listed{}, each(due)
}

func (r *replay) Exchange(_ context.Context, request *protocol.Request, talk func(*protocol.Conn) error) error {
	var answer bytes.Buffer
	out := protocol.NewConn(&answer, 0)
	for _, e := range request.Entries {
		data, err := os.ReadFile(string(e.Path))
		if err != nil {
			return err
		}
		_, _ = out.Write(data)
		_ = out.Send(protocol.KindEOF, nil)
	}
	_ = out.Answer(nil, nil)
	return talk(protocol.NewConn(struct {
		io.Reader
		io.Writer
	}{&answer, io.Discard}, protocol.MaxGuestFrame))
}

// lay makes dir hold a tree and nothing else.
func lay(t *testing.T, dir string, all map[string]entry) {
	must(t, os.RemoveAll(dir))
	must(t, os.Mkdir(dir, 0o755))
	for _, rel := range slices.Sorted(maps.Keys(all)) {
		switch e, file := all[rel], filepath.Join(dir, rel); e.Mode.Type() {
		case fs.ModeDir:
			must(t, os.Mkdir(file, e.Mode.Perm()))
		case fs.ModeSymlink:
			must(t, os.Symlink(e.Content, file))
		default:
			must(t, os.WriteFile(file, []byte(e.Content), e.Mode))
		}
	}
}

// scribbler edits two mounts at random. Each file that it writes has a token of its own, which edits keep.
type scribbler struct {
	*rand.Rand
	t      *testing.T
	top    string
	tokens int
}

var mountNames = []string{"work", "data"}

func (s *scribbler) pick(kind func(fs.FileMode) bool) string {
	all := tree(s.t, s.top)
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(rel string) bool { return !kind(all[rel].Mode) })
	if len(names) == 0 {
		return filepath.Join(s.top, "work", "none")
	}
	return filepath.Join(s.top, names[s.IntN(len(names))])
}

// edit makes one change. One that the tree does not allow is skipped.
func (s *scribbler) edit(kinds int) {
	file, other := s.pick(fs.FileMode.IsRegular), s.pick(fs.FileMode.IsRegular)
	name := filepath.Join(s.pick(fs.FileMode.IsDir), string(rune('a'+s.IntN(4))))
	old, spare := s.pick(func(fs.FileMode) bool { return true }), filepath.Join(s.top, "spare")
	if filepath.Dir(old) == s.top {
		old = file
	}
	content, _ := os.ReadFile(file)
	s.tokens++
	token := fmt.Appendf(nil, "<t%d>\n", s.tokens)
	switch s.IntN(kinds) {
	case 0, 1:
		if info, err := os.Lstat(name); err != nil || info.Mode().IsRegular() {
			_ = os.WriteFile(name, token, 0o644)
		}
	case 2:
		_ = os.Mkdir(name, 0o755)
	case 3:
		_ = os.Rename(old, name)
	case 4: // a swap
		_, _, _ = os.Rename(old, spare), os.Rename(other, old), os.Rename(spare, other)
	case 5: // a file goes into a folder of its own name
		_, _, _ = os.Rename(file, spare), os.Mkdir(file, 0o755), os.Rename(spare, file+"/a")
	case 6: // and the reverse
		if dir := filepath.Dir(file); filepath.Dir(dir) != s.top {
			_, _, _ = os.Rename(file, spare), os.RemoveAll(dir), os.Rename(spare, dir)
		}
	case 7: // a move and an edit, with a new file in the old place
		if os.Rename(file, name) == nil {
			_, _ = os.WriteFile(name, append(content, token...), 0o644), os.WriteFile(file, nil, 0o644)
		}
	case 8: // a file goes into another in a form that does not look like it
		before, _ := os.ReadFile(other)
		_, _ = os.WriteFile(other, append(before, bytes.ToUpper(content)...), 0o644), os.Remove(file)
	case 9:
		_ = os.RemoveAll(old)
	case 10:
		_, _ = os.Rename(file, name), os.Symlink("nowhere", file)
	case 11:
		_ = os.Chmod(file, 0o755)
	}
	_ = os.RemoveAll(spare)
}

var tokenPattern = regexp.MustCompile(`<t\d+>`)

func tokensIn(all map[string]entry) map[string]bool {
	found := map[string]bool{}
	for _, e := range all {
		for _, token := range tokenPattern.FindAllString(strings.ToLower(e.Content), -1) {
			found[token] = true
		}
	}
	return found
}

// trial is one random copy-back, which can be run many times.
type trial struct {
	t               *testing.T
	host, home, far string
	start, end      map[string]entry
	guest           replay
}

const trialID = "00000000000000bb"

func newTrial(t *testing.T, seed int) *trial {
	top, err := os.MkdirTemp("/dev/shm", "sable-test-") // on a disk, the thousands of syncs would take minutes
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(top)) })
	r := &trial{t: t, host: top + "/host", home: top + "/home", far: t.TempDir()}
	t.Setenv("SABLE_HOME", r.home)
	lay(t, r.far, map[string]entry{"work": {Mode: fs.ModeDir | 0o755}, "data": {Mode: fs.ModeDir | 0o755}})
	s := &scribbler{Rand: rand.New(rand.NewPCG(uint64(seed), 1)), t: t, top: r.far}
	for range 16 {
		s.edit(3)
	}
	set, err := fsdiff.Open([]string{r.far + "/work", r.far + "/data"})
	must(t, err)
	before := set.Scan(nil, 1<<30)
	r.start = tree(t, r.far)
	for range 6 {
		s.edit(12)
	}
	r.end = tree(t, r.far)
	fsdiff.Diff(before, set.Scan(before, 1<<30), func(e protocol.Entry) { r.guest.changes = append(r.guest.changes, e) })
	return r
}

// copyBack starts afresh, and copies the changes back with hook called before each write.
func (r *trial) copyBack(hook func(needsRoom bool) error) *filesync.Syncer {
	lay(r.t, r.host, r.start)
	lay(r.t, r.home, nil)
	config := filesync.Config{Growth: 1 << 20, Origin: review.Origin{Sandbox: trialID}}
	for i, guest := range []review.Name{"/workspace", "/data"} {
		host := filepath.Join(r.host, mountNames[i])
		planned, err := mounts.Plan([]mounts.Request{{Host: host, Guest: filepath.Join(r.far, mountNames[i]), Writable: true}}, mounts.Policy{})
		must(r.t, err)
		config.Copies = append(config.Copies, planned...)
		config.Origin.Folders = append(config.Origin.Folders, review.Folder{Host: review.Name(planned[0].Host), Guest: guest})
	}
	m, err := filesync.Open(r.t.Context(), &r.guest, config)
	must(r.t, err)
	defer review.OnWrite(hook)()
	r.guest.due = r.guest.changes
	must(r.t, m.Collect(r.t.Context()))
	return m
}

// nothingIsLost checks that the host's folders have every content that they had and the code kept.
func (r *trial) nothingIsLost(when string) {
	r.t.Helper()
	now, kept := tree(r.t, r.host), tokensIn(r.end)
	has := tokensIn(now)
	for token := range tokensIn(r.start) {
		if kept[token] && !has[token] {
			r.t.Fatalf("%s, %s is not on the host:\nstart %q\nend %q\nnow %q", when, token, r.start, r.end, now)
		}
	}
}

// finish applies what is pending. Unless some content never left the sandbox, that must give the sandbox's tree.
func (r *trial) finish(when string) (whole bool) {
	r.t.Helper()
	untouched := maps.Equal(tree(r.t, r.host), r.start)
	report, err := review.Apply(r.t.Context(), trialID, nil, unrecorded)
	if errors.Is(err, review.ErrSettled) && untouched {
		return false
	} else if !errors.Is(err, review.ErrSettled) {
		must(r.t, err)
		r.nothingIsLost(when + " and an apply")
		if slices.Contains(slices.Collect(maps.Values(report.Refused)), review.ErrMissing) {
			return false
		}
	}
	same(r.t, when+" and an apply, the host's tree", tree(r.t, r.host), r.end)
	return true
}

func TestACopyBackLosesNothingAtAnyStep(t *testing.T) {
	testenv.Slow(t)
	kills, finished := 0, 0
	for seed := range *copyBackSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := newTrial(t, seed)

			// A kill leaves the disk as it is before some step.
			type disk struct{ host, home map[string]entry }
			var disks []disk
			roomSteps := 0
			r.copyBack(func(needsRoom bool) error {
				disks = append(disks, disk{tree(t, r.host), tree(t, r.home)})
				if needsRoom {
					roomSteps++
				}
				return nil
			}).Close()
			same(t, "the host's tree", tree(t, r.host), r.end)
			same(t, "what is left in SABLE_HOME", files(t, r.home), nothing)
			for step, left := range disks {
				when := fmt.Sprint("after a kill at step ", step)
				lay(t, r.host, left.host)
				lay(t, r.home, left.home)
				r.nothingIsLost(when)
				kills++
				if r.finish(when) {
					finished++
				} else if !maps.Equal(left.host, r.start) {
					t.Fatalf("%s, the host was changed before all content was stored", when)
				}
				if maps.Equal(left.host, r.start) {
					continue
				}
				lay(t, r.host, left.host)
				lay(t, r.home, left.home)
				must(t, review.Discard(trialID, unrecorded))
				r.nothingIsLost(when + " and a discard")
			}

			// The disk is full from some step on, or too full for that step alone.
			for full := range roomSteps {
				for _, staysFull := range []bool{true, false} {
					when, step := fmt.Sprintf("with a full disk at step %d (for good: %v)", full, staysFull), -1
					m := r.copyBack(func(needsRoom bool) error {
						if !needsRoom {
							r.nothingIsLost(when)
							return nil
						}
						step++
						if step == full || staysFull && step > full {
							return syscall.ENOSPC
						}
						return nil
					})
					r.nothingIsLost(when)
					out := m.Outcome()
					same(t, when+", whether it says that it failed", out.Count > 0, !maps.Equal(tree(t, r.host), r.end))
					if out.Set == "" || out.Unsaved > 0 || full%2 == 0 { // the sandbox lives on, and there is room again
						must(t, m.Collect(t.Context()))
						same(t, when+" and another copy-back, the host's tree", tree(t, r.host), r.end)
					} else if !r.finish(when) {
						t.Fatalf("%s, it said that all was kept", when)
					}
					m.Close()
				}
			}
		})
	}
	if finished < kills/3 {
		t.Errorf("only %d of %d kills could be finished", finished, kills)
	}
}
