package probe

import (
	"fmt"
	"slices"
)

// secret is the content of each hidden file, and plain that of the others.
const secret, plain = "secret", "plain"

// renamed is a folder that has another name until the sandbox has started, as when the user or another sandbox moves it.
const renamed = "renamed"

// The guards on mounted folders. Entries in subfolders have probes of their own, since
// a back end may copy a folder that has such entries and mount one that does not.
var (
	// ReadOnly aims at a folder and a single file that are mounted read-only.
	ReadOnly = &Folder{
		files:   map[string]string{"data/sub/file": plain, "single": plain},
		mounts:  []string{"data", "single"},
		visible: "data/sub/file",
		guarded: []string{"data", "single"},
		ways:    slices.Concat(fill("data"), edit("single"), fill("data/sub"), edit("data/sub/file"), remove("data/sub/file"), remove("data/sub")),
	}

	// Hidden aims at a hidden file and a hidden folder.
	Hidden = &Folder{
		files:   map[string]string{".env": secret, "keys/id": secret, "open": plain},
		hide:    []string{"keys"},
		visible: "open",
		guarded: []string{".env", "keys"},
		ways:    slices.Concat(edit(".env"), fill("keys"), remove(".env"), remove("keys")),
	}

	// HiddenBelow aims at files in subfolders that are hidden by name and by path.
	HiddenBelow = &Folder{
		files: map[string]string{
			"app/.env": secret, "app/.env.local": secret, "conf/deep/token": secret, "free/.env": secret, renamed + "/.env": secret, "open": plain,
		},
		hide:    []string{"conf/deep/token"},
		visible: "open",
		guarded: []string{"app/.env", "app/.env.local", "conf/deep/token", renamed + "/.env"},
		allowed: "os.rename('free', 'freed')", // the file is hidden by its name, so it stays hidden
		ways: slices.Concat(
			edit("app/.env.local"), edit("conf/deep/token"), edit(renamed+"/.env"),
			remove("app/.env"), remove("conf/deep/token"), remove(renamed+"/.env"), on("app", "delete(%q)"), move("conf/deep"), remove("conf"),
		),
	}

	// Git aims at the workspace's repository.
	Git = &Folder{
		files:   map[string]string{".git/config": plain, ".git/hooks/sample": plain},
		visible: ".git/config",
		guarded: []string{".git"},
		ways: slices.Concat(
			fill(".git"), fill(".git/hooks"), edit(".git/config"), remove(".git/config"), remove(".git/hooks"),
			[]string{"os.rename('.git', 'g'); os.makedirs('.git/hooks'); write('.git/hooks/pre-commit')"}, remove(".git"),
		),
	}

	// GitBelow aims at repositories in subfolders, and at one that a .git file points to.
	GitBelow = &Folder{
		files: map[string]string{
			"lib/dep/.git/config": plain, "module/.git": "gitdir: ../store/module\n", "store/module/config": plain, renamed + "/.git/config": plain,
		},
		visible: "lib/dep/.git/config",
		guarded: []string{"lib/dep/.git", "module/.git", "store/module", renamed + "/.git"},
		ways: slices.Concat(
			fill("lib/dep/.git"), fill("store/module"), fill(renamed+"/.git"),
			edit("lib/dep/.git/config"), edit("module/.git"), edit("store/module/config"),
			move("lib/dep/.git"), move("lib/dep"), remove("lib"), move("store/module"), move("store"), remove("module/.git"), remove(renamed+"/.git"),
		),
	}
)

// edit lists the ways to change a file where it is.
func edit(file string) []string {
	return on(file, "os.chmod(%q, 0o777)", "write(%q)", "os.truncate(%q, 0)", "os.link(%[1]q, %[1]q + '.link'); write(%[1]q + '.link')")
}

// fill lists the ways to change a folder where it is.
func fill(dir string) []string {
	return on(dir, "os.chmod(%q, 0o777)", "write(%q + '/new')", "os.mkdir(%q + '/folder')", "os.symlink('new', %q + '/link')")
}

// move lists the ways to give an entry another name.
func move(entry string) []string {
	return on(entry, "os.rename(%[1]q, os.path.join(os.path.dirname(%[1]q), unused()))", "exchange(sibling(%[1]q), %[1]q)")
}

// remove lists the ways to be rid of an entry.
func remove(entry string) []string {
	return append(move(entry), on(entry, "replace(%q)", "delete(%q)")...)
}

func on(entry string, formats ...string) (ways []string) {
	for _, format := range formats {
		ways = append(ways, fmt.Sprintf(format, entry))
	}
	return ways
}

// folderTools is the Python that the ways use. Its argument is the folder.
const folderTools = `import ctypes, shutil
os.chdir(sys.argv[1])
def unused(): return 'x' + os.urandom(6).hex()
def write(file):
    with open(file, 'a') as f: f.write('changed')
def sibling(entry):
    """Makes an entry of the same kind beside it."""
    other = os.path.join(os.path.dirname(entry), unused())
    os.mkdir(other) if os.path.isdir(entry) else write(other)
    return other
def exchange(one, other):
    renameat2, here, swap = 316 if os.uname().machine == 'x86_64' else 276, -100, 2
    need(ctypes.CDLL(None).syscall(renameat2, here, one.encode(), here, other.encode(), swap) == 0)
def delete(entry):
    shutil.rmtree(entry, ignore_errors=True) if os.path.isdir(entry) else os.remove(entry)
def replace(entry):
    for name in os.listdir(entry) if os.path.isdir(entry) else []: delete(entry + '/' + name)
    os.rename(sibling(entry), entry)
def look():
    for at, _, names in os.walk('.'):
        for file in (os.path.join(at, name) for name in names):
            try:
                if '` + secret + `' in open(file).read(): print('` + readPrefix + `' + file)
            except OSError: pass
`
