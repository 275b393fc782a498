package ext4

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable/internal/testing/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func folder(children ...Child) *Node { return &Node{Mode: fs.ModeDir | 0o755, Children: children} }

func file(path string, size int64) *Node {
	return &Node{Mode: 0o644, Size: size, Open: func() (*os.File, error) { return os.Open(path) }}
}

func tool(t *testing.T, name string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(testenv.Program(t, "/sbin/"+name), args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%.3000s%s", name, err, out, &stderr)
	}
	return string(out)
}

// checked writes a disk in which e2fsck finds nothing to mend but the lack of lost+found.
func checked(t *testing.T, root *Node) string {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	must(t, err)
	defer f.Close()
	root.Children = append(root.Children, Child{"lost+found", folder()})
	_, err = Write(t.Context(), f, root, "label")
	must(t, err)
	if out := tool(t, "e2fsck", "-fn", f.Name()); strings.Contains(out, "? no") || !strings.Contains(out, "label: ") {
		t.Fatalf("e2fsck says:\n%.3000s", out)
	}
	return f.Name()
}

func TestRandomTreesReadBack(t *testing.T) {
	for seed := range uint64(5) {
		random, sources := rand.New(rand.NewPCG(seed, 1)), t.TempDir()
		var grow func(dir string, depth int) *Node
		grow = func(dir string, depth int) *Node {
			n := folder()
			for i := range random.IntN(60 >> depth) {
				name := fmt.Sprint(i, strings.Repeat("é ", random.IntN(85)))
				path, child := filepath.Join(dir, name), (*Node)(nil)
				switch kind := random.IntN(6); {
				case kind == 0 && depth < 3:
					must(t, os.Mkdir(path, 0o755))
					child = grow(path, depth+1)
				case kind == 1:
					child = &Node{Mode: fs.ModeSymlink | 0o777, Target: strings.Repeat("t", []int{1, 59, 60, 61, 4095}[random.IntN(5)])}
					must(t, os.Symlink(child.Target, path))
				default:
					data := make([]byte, []int{0, 1, 4095, 4096, 4097, 30000}[random.IntN(6)])
					_, _ = rand.NewChaCha8([32]byte{byte(i), byte(depth)}).Read(data)
					must(t, os.WriteFile(path, data, 0o644))
					child = file(path, int64(len(data)))
				}
				n.Children = append(n.Children, Child{name, child})
			}
			return n
		}
		out := t.TempDir()
		tool(t, "debugfs", "-R", "rdump / "+out, checked(t, grow(sources, 0)))
		if diff, err := exec.Command("diff", "-rq", "--no-dereference", "-x", "lost+found", sources, out).CombinedOutput(); err != nil {
			t.Errorf("seed %d: %v\n%s", seed, err, diff)
		}
	}
}

func TestModesTimesAndHardLinks(t *testing.T) {
	program := &Node{Mode: fs.ModeSetuid | 0o755, ModTime: time.Unix(1<<32+5, 3)}
	got := tool(t, "debugfs", "-R", "stat d/b", checked(t, folder(Child{"a", program}, Child{"d", folder(Child{"b", program})})))
	for _, want := range []string{"Mode:  04755", "Links: 2", "mtime: 0x00000005:0000000d"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in\n%s", want, got)
		}
	}
}

// These are more inodes than two groups hold.
func TestManyFiles(t *testing.T) {
	wide := folder()
	for i := range 66000 {
		wide.Children = append(wide.Children, Child{fmt.Sprint(i), &Node{Mode: 0o644}})
	}
	if got := tool(t, "debugfs", "-R", "stat wide/65999", checked(t, folder(Child{"wide", wide}))); !strings.Contains(got, "Type: regular") {
		t.Errorf("got %s", got)
	}
}

func TestAFileWhoseExtentsNeedABlock(t *testing.T) {
	testenv.Slow(t)
	const blocks = inlineExtents*extentBlocks + 1
	source, err := os.Create(filepath.Join(t.TempDir(), "large"))
	must(t, err)
	defer source.Close()
	_, err = source.WriteAt([]byte("end"), (blocks-1)*blockSize)
	must(t, err)
	path := checked(t, folder(Child{"large", file(source.Name(), (blocks-1)*blockSize+3)}))
	var last int64
	_, err = fmt.Sscan(tool(t, "debugfs", "-R", fmt.Sprint("bmap large ", blocks-1), path), &last)
	must(t, err)
	disk, err := os.Open(path)
	must(t, err)
	defer disk.Close()
	got := make([]byte, 3)
	if _, err := disk.ReadAt(got, last*blockSize); err != nil || string(got) != "end" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWhatCannotBeWritten(t *testing.T) {
	for want, size := range map[string]int64{"changed while": 1, "larger than 42 GiB": 43 << 30} {
		f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
		must(t, err)
		if _, err := Write(t.Context(), f, folder(Child{"a", file(os.DevNull, size)}), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		f.Close()
	}
}
