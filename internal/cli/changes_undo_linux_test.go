package cli

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

// described is a shell line that prints all that an undo puts back, but for a repository's own files.
const described = `find . -name .git -prune -o -type f -printf '%p %m %U:%G %T@ ' -exec sha256sum {} \; -o -printf '%p %m %U:%G %l\n' | sort`

// starter runs the command that makes a sandbox.
type starter func(args ...string) ran

func gated(args ...string) ran { return runCLI("", args...) }

// copied runs it in a mount namespace of its own in which /dev/fuse cannot be opened.
func copied(args ...string) ran {
	const enter = `! test -e /dev/fuse || { mount --bind /dev/null /dev/fuse; mount -o remount,bind,nodev /dev/fuse; }; exec "$@"`
	unshare := []string{"--mount", "sh", "-ec", enter, "sh"}
	if os.Geteuid() != 0 { // mounting takes capabilities, which the command must not inherit
		unshare = slices.Concat([]string{"--map-current-user", "--keep-caps"}, unshare, []string{"setpriv", "--ambient-caps=-all", "--inh-caps=-all"})
	}
	return runProgram("", "unshare", slices.Concat(unshare, []string{testenv.CLI()}, args)...)
}

// eachWay runs a test with the folder behind the gate, and with a copy of it.
func eachWay(t *testing.T, test func(t *testing.T, start starter)) {
	t.Run("gate", func(t *testing.T) { test(t, gated) })
	t.Run("copy", func(t *testing.T) { test(t, copied) })
}

// edit runs a shell line in a sandbox, and returns the ids of the sandbox and the call.
func (start starter) edit(t *testing.T, line string, flags ...string) (sandbox, call string) {
	t.Helper()
	var result struct {
		ID      string `json:"id"`
		Sandbox string `json:"sandbox_id"`
	}
	got := start(append(append([]string{"exec", "--json"}, flags...), "--", "bash", "-ec", line)...)
	if err := json.Unmarshal([]byte(got.stdout), &result); err != nil || got.status != 0 {
		t.Fatalf("got %+v", got)
	}
	return result.Sandbox, result.ID
}

func redoID(t *testing.T, got ran) string {
	t.Helper()
	match := regexp.MustCompile("`sable changes undo ([0-9a-f]+)` takes that back").FindStringSubmatch(got.stdout)
	if match == nil {
		t.Fatalf("got %+v", got)
	}
	return match[1]
}

func sameText(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got\n%s\nwant\n%s", what, got, want)
	}
}

func TestUndoFromRunToAudit(t *testing.T) {
	eachWay(t, func(t *testing.T, start starter) {
		dir, host := reviewing(t, `mkdir -p src/deep gone/ro; for f in src/deep/a src/b gone/ro/c log edit mine; do echo $f > $f; done
			echo secret > src/.env; ln -s edit link; chmod 555 gone/ro; chmod 700 log`)
		other := t.TempDir()
		host("echo data > " + other + "/data")
		before := host(described)
		sandbox, call := start.edit(t, `mv src lib; echo more | tee -a log lib/b; echo new | tee edit mine "$(printf '\033[2J')"; chmod -R u+w gone; rm -r gone link /data/data
			sed -i s/n/N/ edit; sed -i s/w/W/ edit; mkdir -p new/sub; chmod 644 log`, "--workspace", dir, "-v", other+":/data:rw")
		after := host(described)

		hasAll(t, changes(t, 0, "ls").stdout, "^CAN BE UNDONE ", "^"+sandbox+` .* sandbox +\d+ .* `+dir+"$")
		sameText(t, "what is pending", changes(t, 0, "ls", "-q").stdout+changes(t, 0, "ls", "--json").stdout+changes(t, 0, "ls", "--json", sandbox).stdout, "[]\n[]\n")
		hasAll(t, changes(t, 0, "ls", sandbox[:6]).stdout, "^"+call+" .* deleted +/data/data$", " modified +log$", " created +new/sub/$")

		redo := redoID(t, changes(t, 0, "undo", call[:8]))
		sameText(t, "after the undo", host(described+"; cat "+other+"/data"), before+"data\n")
		hasAll(t, changes(t, 0, "undo", sandbox).stdout, "nothing is left to undo")
		hasAll(t, changes(t, 0, "ls", "--undoable").stdout, "^"+redo+" .* undo of "+call)
		changes(t, 0, "undo", redo)
		sameText(t, "after the redo", host(described), after)

		host("echo user > mine")
		hasAll(t, changes(t, 1, "undo", sandbox).stderr, "refused: mine: it has changed since", "1 change not undone")
		sameText(t, "after a refusal", host("cat mine edit src/.env"), "user\nedit\nsecret\n")

		hasAll(t, changes(t, 125, "discard", "--originals", call).stderr, "is a call")
		changes(t, 0, "discard", "--originals", sandbox)
		hasAll(t, changes(t, 125, "undo", sandbox).stderr, "nothing is kept")
		log := runCLI("", "audit", "show", sandbox).stdout
		hasAll(t, log, "undoing changes to "+dir, "undone changes", `refused: modified file "mine"`, "discarded_originals")
		if strings.Contains(runCLI("", "audit", "show", "--json", sandbox).stdout, host("sha256sum src/.env")[:64]) {
			t.Error("the log has the hash of a hidden file")
		}
	})
}

func TestUndoOfACommitAndOfRemovingAll(t *testing.T) {
	testenv.Program(t, "git")
	eachWay(t, func(t *testing.T, start starter) {
		const git = "git -c user.name=A -c user.email=a@example.com "
		const state = "git status --short --branch --ignored; git log --branches --format='%H %D'; git reflog; git fsck --no-dangling; "
		dir, host := reviewing(t, "git init -qb main; echo ignored | tee .gitignore ignored; echo old | tee a b; git add .; "+git+"commit -qm one; git branch topic/old; echo mine > untracked")
		before := host(state + described)
		sandbox, _ := start.edit(t, "git branch -qd topic/old; echo new > a; git commit -qam two; git checkout -qb next; rm -rf *", "--workspace", dir)
		commit := strings.TrimSpace(host("git rev-parse HEAD; cp .git/index .git/t; mv .git/t .git/index; git update-index --index-version 4"))
		hasAll(t, changes(t, 0, "ls", sandbox).stdout, ` modified +\.git/\n.* deleted +a\n`)
		redo := redoID(t, changes(t, 0, "undo", sandbox))
		sameText(t, "after the undo", host(state+described), before)
		host("git -c gc.packRefs=false -c gc.reflogExpire=never gc -q --prune=now; git cat-file -e " + commit)
		changes(t, 0, "undo", redo)
		sameText(t, "after the redo", host("git rev-parse HEAD; git branch --show-current"), commit+"\nnext\n")

		host(git + "commit -qam three")
		hasAll(t, changes(t, 1, "undo", sandbox).stderr, `refused: \.git/HEAD: the repository has moved on`)
		sameText(t, "after a refusal", host("git log -1 --format=%s; cat untracked"), "three\nmine\n")
	})
}

func TestUndoOfAnApply(t *testing.T) {
	dir, host := reviewing(t, "echo old | tee a b")
	before := host(described)
	sandbox, _ := starter(gated).edit(t, "echo new > a; rm b", "--workspace", dir, "--review")
	changes(t, 0, "apply", sandbox)
	changes(t, 0, "undo", sandbox)
	sameText(t, "after the undo", host(described), before)
}

func TestWhatCannotBeKeptIsNotDestroyed(t *testing.T) {
	eachWay(t, func(t *testing.T, start starter) {
		dir, host := reviewing(t, "head -c 2M /dev/urandom > large")
		got := start("exec", "--workspace", dir, "--undo-size", "1m", "--", "rm", "large")
		host("test -f large")
		hasAll(t, got.stderr, "--undo-size.*--no-undo")
		sandbox, _ := start.edit(t, "rm large", "--workspace", dir, "--no-undo")
		host("test ! -e large")
		hasAll(t, changes(t, 125, "undo", sandbox).stderr, "--no-undo")
	})
}

func TestUndoAfterAKill(t *testing.T) {
	dir, host := reviewing(t, "mkdir d; for f in d/a b c log; do echo $f > $f; done")
	before := host(described)
	owner := exec.Command(testenv.CLI(), "exec", "--workspace", dir, "--timeout", "5m", "--", "bash", "-ec", "mv d e; rm b; echo new | tee c made >> log; echo ready; sleep 300")
	out, _ := owner.StdoutPipe()
	if err := owner.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	_ = owner.Process.Kill()
	_ = owner.Wait()
	sameText(t, "the code's output", line, "ready\n")
	// The gate ends a moment after its owner, and its step is open until then.
	host(`for log in "$SABLE_HOME"/undo/*/*/log; do flock -w 60 "$log" true; done`)
	changes(t, 0, "undo", strings.TrimSpace(changes(t, 0, "ls", "--undoable", "-q").stdout))
	sameText(t, "after the undo", host(described), before)
}
