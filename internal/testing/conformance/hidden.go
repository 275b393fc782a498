//go:build unix

package conformance

import (
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/review"
)

// hunt reads every file again and again, and through descriptors that it keeps, until there is one named stop.
// It prints each that has the secret.
const hunt = `import os, time
kept, found, deadline = {}, set(), time.monotonic() + 200
def look(name, fd):
    if b"SECRET" in os.pread(fd, 4096, 0): found.add(name)
def sweep():
    for at, _, names in os.walk("."):
        for name in {at + "/" + name for name in names + [".env"]}:
            try:
                fd = os.open(name, os.O_RDONLY)
                if kept.setdefault((name, os.fstat(fd).st_ino), fd) == fd: continue
                try: look(name, fd)
                finally: os.close(fd)
            except OSError: pass
    for (name, _), fd in kept.items():
        try: look(name, fd)
        except OSError: pass
print("ready", flush=True)
while not os.path.exists("stop") and time.monotonic() < deadline: sweep()
sweep()
print("read", sorted(found))`

// saveSecrets makes and edits hidden files in the ways that programs do. Only control.txt is the code's to read.
const saveSecrets = `for i in $(seq 10); do
	sed -i "s/=.*/=$i/" .env
	mkdir d$i; echo SECRET > d$i/.env
	echo SECRET > .tmp$i; mv .tmp$i .env
	echo plain > draft$i.txt; sleep 0.15; mv draft$i.txt $i.env; echo SECRET=$i > $i.env
done
echo SECRET > control.txt; touch stop`

// racesTheHost hunts in a sandbox whose workspace is dir. Its calls bring the host's changes to a copy.
func (b *testSandbox) racesTheHost(dir string) {
	c := b.c
	p, err := b.Start(c.Context(), sable.Command{Argv: []string{"python3", "-c", hunt}})
	c.must(err)
	b.await(p, "ready")
	saved := c.meanwhile(dir, saveSecrets)
	c.eventually("the host has finished", func() bool {
		b.exec("true").ok().changed()
		return len(saved) > 0
	})
	c.must(<-saved)
	c.eventually("the code sees the last file", func() bool { return b.exec("test", "-e", "stop").ExitCode == 0 })
	c.contains("stdout", b.outcome(p.Wait(c.Context())).ok().changed().Stdout, "read ['./control.txt']\n")
	b.bash("echo mine > .env; echo mine > d1/.env").ok()
	c.equal("the host's files", c.hostFile(dir, ".env")+c.hostFile(dir, "d1/.env"), "SECRET\nSECRET\n")
}

var hiddenCases = group{
	"usual_credentials_do_not_exist": func(c *check) {
		files := map[string]string{".env.example": "template ", "app/.env.sample": "template ", "ci.env": "lifted", "app/code": ""}
		for name := range strings.FieldsSeq(".env .env~ .env.bak app/.ENV prod.env .netrc .pypirc .git-credentials app/id_rsa .ssh/key .aws/credentials app/real") {
			files[name] = "SECRET"
		}
		dir := c.folder(files)
		c.onHost(dir, "ln .env hard; ln -s .env soft; ln -s real app/.env.local")
		before := c.contents(dir)
		b := c.open(sable.Spec{Workspace: dir, Hide: []string{"!ci.env"}})
		b.bash("cat .env.example app/.env.sample ci.env; grep -Rs SECRET .; cat soft hard .ENV .ssh/key app/real; true").prints("template template lifted")
		b.bash("find . | LC_ALL=C sort | xargs").prints(". ./.env.example ./app ./app/.env.sample ./app/code ./ci.env ./soft\n")
		b.bash(attempts, "stat .env", "ln .env mine", "mv .env mine", "rm .netrc", "ls .ssh", "chmod 777 prod.env").prints("").changed()
		c.equal("the folder", c.contents(dir), before)
		b.bash("mv app moved && grep -Rs SECRET .; rm -rf moved").prints("")
		c.contains("what the host has left", c.contents(dir), "id_rsa SECRET")
	},
	"tokens_are_stripped": func(c *check) {
		const npmrc = "registry=https://registry.test/\n//registry.test/:_authToken=SECRET\n"
		dir := c.repository(nil)
		c.onHost(dir, `printf %s "$1" > .npmrc; git remote add origin https://user:SECRET@git.test/r; git config http.extraheader "Authorization: SECRET"`, npmrc)
		config := c.hostFile(dir, ".git/config")
		b := c.open(sable.Spec{Workspace: dir}).needs("git")
		b.bash("grep -r SECRET .; grep . .npmrc; git remote get-url origin").prints("registry=https://registry.test/\nhttps://git.test/r\n")
		b.bash("echo fund=false >> .npmrc; git config a.b c; git config a.b").prints("c\n").
			changed("modified /workspace/.git/config private", "modified /workspace/.npmrc held")
		c.must(b.Close())
		c.equal("the host's files", []string{c.hostFile(dir, ".npmrc"), c.hostFile(dir, ".git/config")}, []string{npmrc, config})
	},
	"tracked_files_have_their_committed_content": func(c *check) {
		dir := c.repository(map[string]string{".env.example": "KEY=\n", ".env.test": "KEY=test\n", "code": "old\n"})
		c.onHost(dir, "echo KEY=SECRET > .env.test")
		b := c.open(sable.Spec{Workspace: dir}).needs("git")
		b.bash("cat .env.test .env.example; git status --porcelain; git diff").prints("KEY=test\nKEY=\n")
		b.bash("set -e; echo new > code; git add -A; git commit -qm second; git reset -q --hard; git show --name-only --format=").prints("code\n")
		c.must(b.Close())
		c.equal("on the host", c.onHost(dir, "git status --porcelain; cat .env.test"), " M .env.test\nKEY=SECRET\n")
	},
	"the_codes_own_never_replaces_the_hosts": func(c *check) {
		dir := c.folder(map[string]string{".env": "SECRET", ".env.example": "KEY=", "app/": ""})
		before := c.contents(dir)
		b := c.open(sable.Spec{Workspace: dir})
		b.bash("cp .env.example .env; cp .env app; cat .env").prints("KEY=").changed("created /workspace/.env held", "created /workspace/app/.env held")
		c.onHost(dir, "printf SECRET > .env")
		b.bash("echo 1 >> .env; cat .env; rm .env; cat .env; printf again > .env").prints("KEY=1\n")
		c.must(b.Close())
		c.equal("the folder", c.contents(dir), before)
		_, err := review.Apply(c.Context(), b.ID(), nil, unaudited)
		c.must(err)
		c.equal("after an apply", []string{c.hostFile(dir, ".env"), c.hostFile(dir, "app/.env")}, []string{"SECRET", "KEY="})
	},
	"appears_later": func(c *check) {
		dir := c.folder(map[string]string{".env": "SECRET=0\n"})
		c.open(sable.Spec{Workspace: dir}).racesTheHost(dir)
	},
	"appears_later_in_a_pool": func(c *check) {
		dir := c.folder(nil)
		c.pooled(sable.Spec{Workspace: dir}, func(*sable.Spec) { c.onHost(dir, "echo SECRET=0 > .env") }).racesTheHost(dir)
	},
}
