package cli

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/testing/gittest"
	"github.com/sable/sable/internal/testing/testenv"
)

func needGate(t *testing.T) { testenv.That(t, backend.CanGate(), "access to /dev/fuse") }

func TestTokensInGitsRecordsAreStripped(t *testing.T) {
	eachWay(t, func(t *testing.T, start starter) {
		asAnn(t)
		dir := gittest.Folder(t, `git init -q; commit a; GIT_REFLOG_ACTION='pull https://ann:canary@example.com/r' git commit -q --allow-empty -m b
			git worktree add -q `+t.TempDir()+`/other; cp .git/logs/HEAD .git/worktrees/other/logs/HEAD
			printf '%s\t\thttps://example.com/r?private_token=canary\n' $(git rev-parse HEAD) > .git/FETCH_HEAD`)
		start.edit(t, gittest.Prelude+`git reflog | grep 'pull https://example.com/r'; git rev-parse FETCH_HEAD; commit c; git reflog -1 | grep ': c'
			mv .git/logs/refs/heads/main moved; if grep -r canary .; then exit 1; fi`, "--workspace", dir)
		sameText(t, "the host", gittest.Run(t, dir, "git log -1 --format=%s; cat .git/logs/HEAD .git/logs/refs/heads/main | grep -c canary"), "c\n2")
	})
}

func TestWhatAHiddenNameLeadsToIsHiddenFromTheFirstRead(t *testing.T) {
	needGate(t)
	dir, _ := reviewing(t, "mkdir conf; echo canary | tee conf/real conf/twin; ln -s conf/real .env; ln conf/twin .netrc")
	for _, script := range []string{"cat conf/real", "cat conf/twin", "exec 3< conf/real; ls -a; cat <&3", "exec 3<> conf/real; echo >> /dev/fd/3; cat <&3"} {
		if got := gated("exec", "--workspace", dir, "--", "bash", "-c", "echo ran; "+script); strings.Contains(got.stdout, "canary") || !strings.Contains(got.stdout, "ran") {
			t.Errorf("%s: %+v", script, got)
		}
	}
}

func TestAPartOfAGitFolderIsNotMountedWritable(t *testing.T) {
	dir, _ := reviewing(t, "git init -q")
	for _, part := range []string{"hooks", "config"} {
		if got := gated("exec", "-v", dir+"/.git/"+part+":/part:rw", "--", "true"); got.status == 0 || !strings.Contains(got.stderr, "inside a .git folder") {
			t.Errorf("%s: %+v", part, got)
		}
	}
	starter(gated).edit(t, "ls /part", "-v", dir+"/.git/hooks:/part")
}

func TestDiskCannotBePassedThroughTheGate(t *testing.T) {
	needGate(t)
	for name, script := range map[string]string{
		"links that leave the layer": `mkdir .vscode; head -c 1M /dev/zero > .vscode/b; for i in $(seq 20); do ln .vscode/b .vscode/l; mv .vscode/l o$i; done`,
		"links that are parted":      `for i in $(seq 20); do echo >> l$i; done`,
		"holes":                      `touch f; fallocate -n -o 1G -l 2M f; for i in $(seq 10); do truncate -s $((2*i))M f; dd if=/dev/zero of=f bs=1M count=2 seek=$((2*i-2)) conv=notrunc; done`,
	} {
		dir, host := reviewing(t, "head -c 1M /dev/zero > linked; for i in $(seq 20); do ln linked l$i; done; ln linked "+t.TempDir())
		got := gated("exec", "--workspace", dir, "--disk", "4M", "--", "bash", "-c", script)
		if used, _ := strconv.Atoi(strings.TrimSpace(host("du -sm | cut -f1"))); used > 8 || !strings.Contains(got.stderr, "No space left") {
			t.Errorf("%s: the folder takes %d MiB after %+v", name, used, got)
		}
	}
}

// pnpm links all files with the same content to one in its store.
func TestAWriteToAFileOfAStoreReachesTheNameThatItCameBy(t *testing.T) {
	needGate(t)
	store := t.TempDir() + "/file"
	dir, host := reviewing(t, "echo old > "+store+"; mkdir a b; ln "+store+" a/f; ln "+store+" b/f")
	sandbox, _ := starter(gated).edit(t, "cat a/f b/f; echo new >> b/f; echo newer >> b/f", "--workspace", dir)
	sameText(t, "the host", host("cat b/f "+store), "old\nnew\nnewer\nold\n")
	changes(t, 0, "undo", sandbox)
	sameText(t, "the host after undo", host("cat a/f b/f "+store+"; ls -A a b"), "old\nold\nold\na:\nf\n\nb:\nf\n")
}

func TestAWriteToALinkedFileThatIsHeldReachesTheNameThatItCameBy(t *testing.T) {
	needGate(t)
	for _, test := range []struct{ first, written, flag, host string }{
		{"plain", ".envrc", "--no-undo", "old\nold\nold\n"},
		{".envrc", "plain", "--no-undo", "old\nnew\nold\nold\n"},
		{"plain", "other", "--review", "old\nold\nold\n"},
	} {
		dir, host := reviewing(t, "echo old > plain; ln plain .envrc; ln plain other")
		got := gated("exec", "--workspace", dir, test.flag, "--", "bash", "-c", `cat $0 $1 >/dev/null; echo new >> $1; cat $0; echo; cat $1`, test.first, test.written)
		sameText(t, "the sandbox", got.stdout, "old\n\nold\nnew\n")
		sameText(t, "the host", host("cat plain .envrc other"), test.host)
	}
}

func TestUndoMissesNothingThatTheGateLetsThrough(t *testing.T) {
	needGate(t)
	dir, host := reviewing(t, "git init -q; echo mine > precious")
	before := host(described)
	_, call := starter(gated).edit(t, "mv precious .git/index.lock; chmod 777 .", "--workspace", dir)
	changes(t, 0, "undo", call)
	sameText(t, "after the undo", host(described+"; test ! -e .git/index.lock"), before)
}

func TestARepositoryIsNotMovedToWhereItsRulesWouldDiffer(t *testing.T) {
	needGate(t)
	dir, host := reviewing(t, "git init -q sub; git -C sub config core.hooksPath ../shared; git init -q --bare in/bare; git init -q plain")
	starter(gated).edit(t, "mkdir -p x/shared; echo exit > x/shared/pre-commit; mv plain x; mv sub x || true; mv in x || true; mv in/bare x || true", "--workspace", dir)
	sameText(t, "the repositories", host("find . -name config | sort"), "./in/bare/config\n./sub/.git/config\n./x/plain/.git/config\n")
}
