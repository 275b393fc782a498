package review_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/testing/testenv"
)

const (
	firstHeader = `{"version":1,"sandboxes":["00000000000000aa"],"workspace":"DIR","created":"2026-12-25T19:32:21Z","view":"copy","hide":[".env"],"disk":268435456,"temp":".sable-x"}`
	sumOfOld    = "01d09d19c2139a46aebfb577780d123d7396e97201bc7ead210a2ebff8239dee"
	sumOfNew    = "7aa7a5359173d05b63cfd682e3c38487f3cb4f7f1d60659fe59fab1505977d4c"
)

// stored lays a set out by hand, in a SABLE_HOME of its own.
func stored(t *testing.T, workspace string, entries map[string]string) (id, dir string) {
	t.Setenv("SABLE_HOME", t.TempDir())
	id = "00000000000000aa"
	dir = filepath.Join(os.Getenv("SABLE_HOME"), "changes", id)
	var st syscall.Stat_t
	_ = syscall.Lstat(filepath.Join(workspace, "f"), &st)
	fill := strings.NewReplacer("DIR", workspace, "STAMP", fmt.Sprintf(`{"ino":%d,"mtime":%d,"ctime":%d}`, st.Ino, st.Mtim.Nano(), st.Ctim.Nano()))
	for name, content := range entries {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(fill.Replace(content)), 0o644))
	}
	return id, dir
}

func TestEarlierFormatsStayReadable(t *testing.T) {
	for name, entries := range map[string]map[string]string{
		"sealed": {"set.json": firstHeader, "blobs/2.new": "new\n", "changes.json": `{"changes":[
			{"path":"d","new":{"mode":2147484141},"blob":1},
			{"path":"d/\\xff","new":{"mode":420,"size":4,"sha256":"` + sumOfNew + `"},"blob":2},
			{"path":"f","old":{"mode":420,"size":4,"sha256":"` + sumOfOld + `","stamp":{"ino":1,"mtime":1,"ctime":1}},"blob":3},
			{"path":"link","old":{"mode":134217728,"link":"f"},"blob":4}]}`},
		"a copy-back": {
			"set.json":    strings.NewReplacer(`"version":1`, `"version":2`, `"view":"copy"`, `"view":"copy-back","folders":[{"host":"DIR","guest":"/workspace"}]`).Replace(firstHeader),
			"blobs/2.new": "new\n", "changes.json": `{"changes":[
			{"path":"d","new":{"mode":2147484141},"blob":1,"first":1,"last":1},
			{"path":"d/\\xff","new":{"mode":420,"size":4},"blob":2,"first":1,"last":1},
			{"path":"f","old":{"mode":420,"size":4,"sha256":"` + sumOfOld + `"},"blob":3,"first":1,"last":1},
			{"path":"link","old":{"mode":134217728,"link":"f"},"blob":4,"first":1,"last":1}]}`},
		"after a crash": {"set.json": firstHeader, "view/files/d/\xff": "new\n", "baseline.json": `{"mode":2147484141,"children":[
			{"name":".env","mode":420,"fixed":true,"blank":true},
			{"name":"f","mode":420,"size":4,"stamp":STAMP,"copied":{"ino":2,"mtime":1,"ctime":2}},
			{"name":"link","mode":134217728,"link":"f"}]}`},
	} {
		t.Run(name, func(t *testing.T) {
			dir := folder(t, "echo old > f; ln -s f link; touch .env")
			id, _ := stored(t, dir, entries)
			same(t, "refused", apply(t, id), nothing)
			same(t, "the folder", tree(t, dir), map[string]entry{".env": {0o644, ""}, "d": {fs.ModeDir | 0o755, ""}, "d/\xff": {0o644, "new\n"}})
		})
	}
}

func TestAnOverlayThatACrashLeftIsSealed(t *testing.T) {
	dir := folder(t, "echo old > f; mkdir kept emptied; touch .env kept/f emptied/f untouched")
	id, set := stored(t, dir, map[string]string{
		"set.json": strings.Replace(firstHeader, `"view":"copy"`, `"view":"overlay"`, 1), "view/files/kept/new": "new\n", "view/files/emptied/new": "new\n",
		"baseline.json": `{"mode":2147484141,"children":[{"name":".env","mode":420,"fixed":true,"blank":true},
			{"name":"emptied","mode":2147484141,"children":[{"name":"f","mode":420,"sha256":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}]},
			{"name":"f","mode":420,"size":4,"stamp":STAMP},
			{"name":"kept","mode":2147484141,"children":[{"name":"f","mode":420}]},{"name":"untouched","mode":420}]}`,
	})
	must(t, syscall.Mkfifo(set+"/view/files/f", 0o600)) // read as a deletion, like the device that an overlay makes
	testenv.That(t, syscall.Setxattr(set+"/view/files/emptied", "user.overlay.opaque", []byte("y"), 0) == nil, "a temporary folder with extended attributes")
	same(t, "refused", apply(t, id), nothing)
	same(t, "the folder", files(t, dir), map[string]string{".env": "", "kept/f": "", "kept/new": "new", "emptied/new": "new", "untouched": ""})
}

func TestWhatAPowerCutMayHaveEmptiedIsAppliedOnlyByName(t *testing.T) {
	thisBoot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	must(t, err)
	for view, entries := range map[string]map[string]string{
		"copy": {"view/files/f": "", "baseline.json": `{"mode":2147484141,"children":[
			{"name":"f","mode":420,"size":4,"stamp":STAMP,"copied":{"ino":2,"mtime":1,"ctime":2}}]}`},
		"copy-back": {"blobs/1.new": "", "changes.json": `{"applying":true,"changes":[
			{"path":"f","old":{"mode":420,"size":4,"sha256":"` + sumOfOld + `"},"new":{"mode":420,"size":4},"blob":1}]}`},
	} {
		t.Run(view, func(t *testing.T) {
			leftBy := func(boot string) (id, dir string) {
				dir = folder(t, "echo old > f")
				entries["set.json"] = strings.Replace(firstHeader, `"view":"copy"`, fmt.Sprintf(`"view":%q,"boot":%q`, view, boot), 1)
				id, _ = stored(t, dir, entries)
				return id, dir
			}
			id, dir := leftBy("an earlier one")
			for range 2 { // the first look seals a view
				if _, err := review.Apply(t.Context(), id, nil, unrecorded); !errors.Is(err, sable.ErrInvalid) {
					t.Fatalf("got %v", err)
				}
			}
			same(t, "the folder", files(t, dir), map[string]string{"f": "old"})
			same(t, "refused by name", apply(t, id, "f"), nothing)
			same(t, "the folder", files(t, dir), map[string]string{"f": ""})

			id, _ = leftBy(strings.TrimSpace(string(thisBoot)))
			same(t, "refused after a crash of Sable alone", apply(t, id), nothing)
		})
	}
}

func TestASetNotesItsBoot(t *testing.T) {
	id := edit(t, copying(), sable.Spec{Workspace: folder(t, "true")}, "touch f")
	set, err := review.Open(id)
	must(t, err)
	defer set.Close()
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	must(t, err)
	same(t, "the boot", set.Boot+"\n", string(boot))
}

func TestWhatCannotBeReadIsRefusedAndCanBeDiscarded(t *testing.T) {
	for want, entries := range map[string]map[string]string{
		"newer than this Sable": {"set.json": `{"version":4,"sandboxes":{}}`},
		"unexpected end":        {"set.json": firstHeader, "changes.json": `{"changes":[`},
		"damaged":               {"set.json": firstHeader, "changes.json": `{"changes":[{"path":"../out","new":{"mode":2147484141}}]}`},
		"no such file":          {"set.json": firstHeader, "baseline.json": `{"mode":2147484141,"children":[{"name":"f","mode":420}]}`},
	} {
		id, dir := stored(t, folder(t, "touch f"), entries)
		if _, err := review.Apply(t.Context(), id, nil, unrecorded); !errors.Is(err, sable.ErrUnavailable) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		must(t, review.Discard(id, unrecorded))
		if _, err := os.Lstat(dir); err == nil {
			t.Errorf("%s: it was not discarded", want)
		}
	}
}

func TestHalfARemovalIsClearedAway(t *testing.T) {
	_, dir := stored(t, "", map[string]string{"view/files/f": ""})
	ids, err := review.IDs()
	if _, left := os.Lstat(dir); err != nil || ids != nil || left == nil {
		t.Errorf("got %v, %v, and of the folder %v", ids, err, left)
	}
}

func TestAListingSparesASetWithNoHeaderWhileItsOwnerLives(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	in := review.NewIntake(review.Origin{Sandbox: "unlisted", Unlisted: true, Folders: []review.Folder{{Host: review.Name(t.TempDir()), Guest: "/workspace"}}})
	changes := []*review.Change{{Path: "d", New: &review.Entry{Mode: os.ModeDir | 0o755}}}
	for range 2 {
		gone, err := in.Open()
		must(t, err)
		if len(gone) > 0 {
			t.Fatal("a listing has swept a pending change away")
		}
		_, err = review.IDs()
		must(t, err)
		must(t, in.Note(changes, 0))
		must(t, in.Close(changes, false))
		_, err = review.IDs()
		must(t, err)
	}
	in.Drop()
	if _, err := os.Lstat(os.Getenv("SABLE_HOME") + "/changes/unlisted"); err == nil {
		t.Error("the set was left")
	}
}
