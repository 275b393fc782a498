package review_test

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

// editor carries out a list of steps. A step picks among the entries that exist
// by then, so that few fail, and one that fails does so in every folder alike.
const editor = `
import binascii, errno, json, os, stat, sys

def entries(top=b"."):
    try: names = sorted(os.listdir(top)) if os.access(top, os.X_OK) else []
    except OSError: names = []
    for name in names:
        path = top + b"/" + name
        mode = os.lstat(path).st_mode
        yield path, mode
        if stat.S_ISDIR(mode): yield from entries(path)

def remove(path):
    if not stat.S_ISDIR(os.lstat(path).st_mode): return os.unlink(path)
    for name in sorted(os.listdir(path)): remove(path + b"/" + name)
    os.rmdir(path)

for step in json.loads(sys.argv[1]):
    found = list(entries())
    def pick(key, kind, more=()):
        paths = [*more, *(path for path, mode in found if kind(mode))]
        return paths[step[key] % len(paths)]
    op, name, data = step["Op"], *(binascii.a2b_base64(step[key] or "") for key in ("Name", "Data"))
    try:
        new = pick("To", stat.S_ISDIR, [b"."]) + b"/" + name
        if op.startswith("replace"):
            new = pick("From", bool)
            remove(new)
        if op in ("write", "replace with a file"):
            with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o666), "wb") as f: f.write(data)
        elif op in ("mkdir", "replace with a folder"): os.mkdir(new)
        elif op in ("symlink", "replace with a link"): os.symlink([b"to " + name, b"../" + name, b"/nowhere"][step["From"] % 3], new)
        elif op == "splice":
            with open(pick("From", stat.S_ISREG), "r+b") as f:
                old = f.read()
                at = step["To"] * 7 % (len(old) + 1)
                f.seek(0), f.write(old[:at] + data + old[at + step["To"] % 9:]), f.truncate()
        elif op == "overwrite in disguise":
            path = pick("From", stat.S_ISREG)
            before = os.stat(path)
            with open(path, "r+b") as f: f.write(b"#" * min(before.st_size, 2))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        elif op == "chmod": os.chmod(pick("From", lambda mode: not stat.S_ISLNK(mode)), step["Mode"])
        elif op == "link": os.link(pick("From", stat.S_ISREG), new)
        elif op == "remove": remove(pick("From", bool))
        elif op == "rename":
            try: os.rename(pick("From", bool), new)
            except OSError as e:
                if e.errno != errno.EXDEV or len(sys.argv) < 3: raise
                os.spawnvp(os.P_WAIT, "mv", ["mv", "-T", pick("From", bool), new])
    except (OSError, ZeroDivisionError): pass
`

type step struct {
	Op         string
	From, To   int
	Name, Data []byte
	Mode       int
}

var (
	oddNames = []string{
		"a", "b", "c", "A", "a b", " lead", "trail ", "-rf", "new\nline", "tab\t", "cr\r", `"quoted"`, `back\slash`, "\x1b[2J", "\xff\xfe", "é", "e\u0301",
		"日本", "\u202egpj.exe", "*", "a.b", "a-", "...", ".wh.a", "dev", "%41", "#", strings.Repeat("n", 255),
	}
	contents = rapid.OneOf(
		rapid.SliceOfN(rapid.Byte(), 0, 300),
		rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{
			"one\n", "two\n", "three\n", "four\n", "\n", "no end", "dos\r\n", "--- a/a\n", "\\ No newline at end of file\n", "diff --git a/b b/b\n", "@@ -1 +1 @@\n", "é\n",
		}), 0, 30), func(lines []string) []byte { return []byte(strings.Join(lines, "")) }),
	)
)

func steps(least, most int, modes []int, ops ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
		return step{
			rapid.SampledFrom(ops).Draw(t, "op"), rapid.IntRange(0, 99).Draw(t, "from"), rapid.IntRange(0, 99).Draw(t, "to"),
			[]byte(rapid.SampledFrom(oddNames).Draw(t, "name")), contents.Draw(t, "data"), rapid.SampledFrom(modes).Draw(t, "mode"),
		}
	}), least, most), func(all []step) string {
		text, _ := json.Marshal(all)
		return string(text)
	})
}

// stopAfter is a context that is cancelled once it has been asked so many times.
type stopAfter struct {
	context.Context
	left int
}

func (c *stopAfter) Err() error {
	c.left--
	if c.left < 0 {
		return context.Canceled
	}
	return nil
}

// asGitSees drops folders, and all of a file's mode but whether it is executable.
func asGitSees(all map[string]entry) map[string]entry {
	seen := map[string]entry{}
	for rel, e := range all {
		if !e.Mode.IsDir() {
			seen[rel] = entry{e.Mode & (fs.ModeType | 0o100), e.Content}
		}
	}
	return seen
}

func TestApplyEqualsTheSameEditsMadeDirectly(t *testing.T) {
	testenv.Program(t, "git")
	python, top := testenv.Program(t, "/usr/bin/python3"), folder(t, "true") // the sandbox's own
	rapid.Check(t, func(t *rapid.T) {
		ops := []string{"write", "write", "splice", "splice", "rename", "rename", "rename", "chmod", "chmod", "mkdir", "symlink", "remove",
			"replace with a file", "replace with a folder", "replace with a link", "overwrite in disguise", "link"}
		modes := []int{0o755, 0o700, 0o1777, 0o644, 0o555, 0o444, 0o311, 0o200, 0}
		backend, wantView, argv := native.New(), review.Gate, []string{"python3", "-ISc", editor, ""}
		if rapid.Bool().Draw(t, "copy") {
			backend, wantView = copying(), review.Copy
			modes = []int{0o755, 0o700, 0o750} // a copy-back leaves the owner its rights
		}
		start := steps(10, 25, []int{0o755, 0o700, 0o750}, "write", "mkdir", "write", "write", "symlink", "chmod").Draw(t, "start")
		argv[3] = steps(6, 25, modes, ops...).Draw(t, "edits")

		parent, err := os.MkdirTemp(top, "")
		must(t, err)
		direct, reviewed, patched := filepath.Join(parent, "direct"), filepath.Join(parent, "reviewed"), filepath.Join(parent, "patched")
		must(t, os.Mkdir(direct, 0o755))
		build := exec.Command(python, "-ISc", editor, start)
		build.Dir = direct
		must(t, build.Run())
		onHost(t, parent, "cp -a direct reviewed; cp -a direct patched")
		before := tree(t, direct)

		run := func(backend sable.Backend, spec sable.Spec) *sable.Sandbox {
			sandbox := open(t, backend, spec)
			defer sandbox.Close()
			inside(t, sandbox, argv...)
			must(t, sandbox.Close())
			return sandbox
		}
		run(native.New(), sable.Spec{Workspace: direct})
		sandbox, want := run(backend, sable.Spec{Workspace: reviewed, Review: true}), tree(t, direct)
		same(t, "the view", sandbox.Policy().Review, wantView)
		same(t, "the folder before apply", tree(t, reviewed), before)
		if _, err := review.Resolve(sandbox.ID()); errors.Is(err, review.ErrSettled) {
			same(t, "the edits that left nothing pending", want, before)
			return
		}

		// Git knows of no empty folder, so it would not remove one to put a file in its place.
		onHost(t, patched, "find . -mindepth 1 -type d -empty -delete")
		if patch, _ := diff(t, sandbox.ID()); patch != "" {
			gitApply(t, patched, patch)
		}
		same(t, "the folder after git apply", asGitSees(tree(t, patched)), asGitSees(want))

		cut := &stopAfter{context.Background(), rapid.IntRange(0, 20).Draw(t, "steps before an interruption")}
		report, err := review.Apply(cut, sandbox.ID(), nil, unrecorded)
		must(t, err)
		if len(report.Refused) > 0 {
			same(t, "refused", apply(t, sandbox.ID()), nothing)
		}
		same(t, "the folder after apply", tree(t, reviewed), want)
		if _, err := review.Resolve(sandbox.ID()); !errors.Is(err, review.ErrSettled) {
			t.Fatalf("changes are left: %v", err)
		}
	})
}
