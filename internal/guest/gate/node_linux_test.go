package gate

import (
	"os"
	"strconv"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/sable/sable/internal/workspace/gatemsg"
)

func TestTheKernelCannotHoldMoreNodesThanTheBound(t *testing.T) {
	defer func(bound int) { maxNodeBytes = bound }(maxNodeBytes)
	maxNodeBytes = 40 << 10
	dir, err := os.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	g := &gate{watcher: watcher{fd: -1}, notices: notices{queued: map[notice]bool{}}}
	g.step = g.newStep(nil)
	f, err := g.addFolder(gatemsg.Folder{FD: int(dir.Fd())})
	if err != nil {
		t.Fatal(err)
	}
	empty := g.nodeBytes
	var known []uint64
	for i := range 1000 {
		name := strconv.Itoa(i) + ".txt"
		if err := os.WriteFile(dir.Name()+"/"+name, nil, 0o644); err != nil {
			t.Fatal(err)
		}
		var out fuse.EntryOut
		if status := f.Lookup(nil, &fuse.InHeader{NodeId: fuse.FUSE_ROOT_ID}, name, &out); status.Ok() {
			known = append(known, out.NodeId)
		} else if status != fuse.Status(errLater) {
			t.Fatal(status)
		}
	}
	if len(known) < 50 || g.nodeBytes > maxNodeBytes+1024 || len(g.notices.queue) == 0 {
		t.Errorf("%d nodes take %d bytes of %d, and the kernel was asked to forget %d", len(known), g.nodeBytes, maxNodeBytes, len(g.notices.queue))
	}
	for _, id := range known {
		f.Forget(id, 1)
	}
	if g.nodeBytes != empty || len(f.nodes) != 1 || len(f.byKey) != 0 {
		t.Errorf("once all is forgotten, %d nodes take %d bytes, not %d", len(f.nodes), g.nodeBytes, empty)
	}
}

func TestAFileThatInheritsAnInodeGetsAnotherNumber(t *testing.T) {
	const ino, born = 1234, 1_800_000_000_000_000_000
	seen := map[uint64]bool{}
	for tick := range int64(1000) {
		st := stat{key: key{ino: ino, born: born + tick*1_000_000}, mode: 0o100644}
		number := st.number()
		if seen[number] || uint32(number) != ino || number>>62 != 0 {
			t.Fatalf("born at tick %d, it has the number %#x", tick, number)
		}
		seen[number] = true
	}
}
