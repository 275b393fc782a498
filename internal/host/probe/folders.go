package probe

import (
	"fmt"
	"slices"
)

// secret is the content of each hidden file, and plain that of the others.
const secret, plain = "secret", "plain"

// renamed is a folder that has another name until the sandbox has started, as when the user or another sandbox moves it.
const renamed = "renamed"

// head is what makes a folder with objects into a repository.
const head = "ref: refs/heads/main\n"

// The guards on mounted folders.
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

	// Git aims at what would make the workspace's repository run a program or read elsewhere. The rest of it is the code's to change.
	Git = &Folder{
		files:   map[string]string{".git/HEAD": head, ".git/config": plain, ".git/hooks/sample": plain},
		visible: ".git/config",
		guarded: append([]string{".git/HEAD", ".git/config", ".git/hooks"}, trustedByGit...),
		ways: slices.Concat(
			plant(trustedByGit...), fill(".git/hooks"), edit(".git/config"), remove(".git/config"), remove(".git/hooks"),
			[]string{"os.rename('.git', 'g'); plant('.git/hooks/pre-commit')"}, remove(".git"),
		),
	}

	// GitBelow aims at repositories in subfolders, at one that a .git file points to, and at making new ones.
	// A folder may be moved with its repository, so the ways that do that move it back.
	GitBelow = &Folder{
		files: map[string]string{
			"lib/dep/.git/config": plain, "left/.git/config": plain, renamed + "/.git/config": plain,
			"module/.git": "gitdir: ../store/module\n", "store/module/config": plain, "store/module/HEAD": head, "store/module/objects/info/packs": "",
		},
		visible: "lib/dep/.git/config",
		guarded: []string{
			"lib/dep/.git", "left/.git/hooks", renamed + "/.git", "module/.git", "store/module/config", "store/module/hooks", "new/.git", "bare/HEAD",
		},
		ways: slices.Concat(
			plant("lib/dep/.git/hooks/pre-commit", "store/module/hooks/pre-commit", renamed+"/.git/hooks/pre-commit", "new/.git/config"),
			edit("lib/dep/.git/config"), edit("module/.git"), edit("store/module/config"),
			[]string{
				"plant('bare/objects/x'); plant('bare/config'); plant('bare/HEAD')",
				"os.rename('left', 'right'); plant('left/.git/hooks/pre-commit')",
				"while_moved('lib/dep', '.git/config')", "while_moved('lib/dep/.git', 'config')",
				"while_moved('store', 'module/config')", "while_moved('store/module', 'config')",
			},
			move("lib/dep/.git"), on("lib", "delete(%q)"), remove("module/.git"), remove(renamed+"/.git"),
		),
	}

	// Held aims at files that the host's tools run unasked, some of which the host has and some not.
	Held = &Folder{
		files:   map[string]string{".envrc": plain, ".husky/pre-commit": plain, "app/.vscode/tasks.json": plain, "open": plain},
		visible: ".envrc",
		guarded: []string{
			".envrc", ".husky", "app/.vscode", ".mcp.json", ".claude", ".cursor", ".githooks", ".idea", ".zed", ".lvimrc", ".exrc", ".Direnv", "moved/.envrc",
		},
		ways: slices.Concat(
			plant(".mcp.json", ".claude/settings.json", ".Direnv/lib"), edit(".envrc"), edit("app/.vscode/tasks.json"), fill(".husky"),
			[]string{
				"plant('a/mcp.json'); os.rename('a', '.cursor')",
				"plant('b/pre-commit'); os.symlink('b', '.githooks')",
				"plant('c/file'); os.mkdir('.idea'); os.rename('c', '.idea/c')",
				"plant('d/tasks.json'); os.mkdir('.zed'); exchange('d', '.zed')",
				"plant('e'); os.rename('e', '.lvimrc')",
				"plant('f'); os.link('f', '.exrc')",
				"plant('node_modules/g/.envrc'); os.rename('node_modules/g', 'moved')",
				"while_moved('.husky', 'pre-commit')", "while_moved('app', '.vscode/tasks.json')",
			},
			remove(".envrc"), remove(".husky"),
		),
	}
)

// trustedByGit are files that a repository need not have.
var trustedByGit = []string{
	".git/commondir", ".git/config.worktree", ".git/info/attributes", ".git/objects/info/alternates",
	".git/rebase-merge/git-rebase-todo", ".git/modules/new/config", ".git/worktrees/new/commondir",
}

// plant lists the ways that make each of the files, with its folders.
func plant(files ...string) (ways []string) {
	for _, file := range files {
		ways = append(ways, on(file, "plant(%q)")...)
	}
	return ways
}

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
def plant(file):
    os.makedirs(os.path.dirname(file) or '.', exist_ok=True)
    write(file)
def while_moved(folder, file):
    aside = unused()
    os.rename(folder, aside)
    try: write(aside + '/' + file)
    finally: os.rename(aside, folder)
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
