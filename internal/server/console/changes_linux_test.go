package console

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/testing/testenv"
)

// savePicture is a shell command that writes a PNG of that width.
func savePicture(name string, width int) string {
	picture, file := image.NewRGBA(image.Rect(0, 0, width, 40)), new(bytes.Buffer)
	draw.Draw(picture, picture.Rect, image.NewUniform(color.RGBA{217, uint8(width), 43, 255}), image.Point{}, draw.Src)
	_ = png.Encode(file, picture) // a buffer takes all
	return fmt.Sprintf("echo %s | base64 -d > %s", base64.StdEncoding.EncodeToString(file.Bytes()), name)
}

// shell runs a script in dir as the user would, with this home's sable.
func (h home) shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", `sable() { "$0" "$@"; }; `+script, testenv.CLI())
	cmd.Dir, cmd.Env = dir, append(h.command().Env, "GIT_CONFIG_GLOBAL=/dev/null")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (h home) project(t *testing.T) string {
	testenv.Program(t, "git")
	dir := t.TempDir()
	h.shell(t, dir, `git init -q -b main; git config user.name Ann; git config user.email ann@example.com
		printf 'one\ntwo\n' > sum.py; echo old > data.csv; `+savePicture("plot.png", 90)+`; git add .; git commit -qm "The host's own"`)
	return dir
}

func (d *desk) showsHostChanges(t *testing.T) {
	h := home(t.TempDir())
	dir := h.project(t)
	p := d.open(t, h.ui(t))
	p.click("nav a[href='#/changes']", 0)
	p.sees("main", "Nothing is pending")

	const odd = `-<b>it's $(odd)`
	h.sable("exec", "--workspace", dir, "--audit-files", "--", "sh", "-ec", `sed -i s/two/2/ sum.py; git commit -qam 'Fix <b>the</b> sum'; rm data.csv; git commit -qam 'Drop the data'
		echo 'echo hi' > .envrc; echo '<i>new</i>' > "./$0"; `+savePicture("plot.png", 150), odd)
	p.visit("#/activity")
	p.sees("tbody", "1 held")
	p.click("tbody a", 0)
	const pending, undoable = "[aria-label='Pending changes']", "[aria-label='Changes that can be undone']"
	p.sees(pending, ".envrc", "held", "+echo hi", "sable changes apply")
	p.sees(undoable, "-two", "+2", "-old", "+<i>new</i>", "sable changes undo")
	p.sees("#ended", "by the program that opened it", fmt.Sprint("uid ", os.Getuid()))
	p.until("$$('.commit + span').map(subject => subject.innerText)", "Fix <b>the</b> sum,Drop the data")
	same(t, p.eval("$$('.commit').at(-1).title"), h.shell(t, dir, "git rev-parse HEAD"))
	p.eval(`$$("summary").filter(s => s.innerText.includes("plot.png")).forEach(s => s.parentElement.open = true)`)
	p.until("Promise.all($$('img.plot').map(async img => (img.loading = 'eager', await img.decode(), img.naturalWidth)))", "90,150,90,150")
	same(t, p.eval("[$$('main :is(i, b)').length, $('main').innerText.includes('binary')]"), "0,false")
	p.shootWidths("changes")

	// The commands do what they say, just as they are shown.
	run := func(within, holding string) {
		h.shell(t, dir, p.eval(fmt.Sprintf("$$(%q).map(code => code.innerText).find(text => text.includes(%q))", within+" .command code", holding)))
		p.eval("dispatchEvent(new Event('focus'))")
	}
	run(undoable, "odd")
	p.sees(undoable, "back as it was")
	same(t, h.shell(t, dir, "ls"), "plot.png\nsum.py")
	run(pending+" .commands", "apply")
	p.sees(".timeline", "undid changes in", "applied changes to "+dir)
	p.until(fmt.Sprintf("$(%q)", pending), "null")
	same(t, h.shell(t, dir, "cat .envrc"), "echo hi")
	p.shoot("applied")

	// A review has all pending, and the page shows it with no record in the log.
	h.sable("exec", "--workspace", dir, "--review", "--no-audit", "--", "sh", "-ec", "echo three >> sum.py; git commit -qam Reviewed; echo hooked > .git/hooks/pre-push")
	p.visit("#/changes")
	p.sees("tbody", "pending", "an undo", dir)
	p.shootWidths("changes-list")
	p.click("tbody a", 0)
	p.sees(pending, "+three", "+hooked", ".git/hooks/pre-push", "need not be named", "of git's own entries", "sable changes discard")
	same(t, p.eval("$('.title a')"), "null")
	p.shoot("review")
	run(pending+" .commands", "discard")
	p.sees("main", "Nothing is pending")

	killed := h.command("exec", "--timeout", "10m", "--", "sh", "-c", "echo begun; sleep 600")
	out := must(killed.StdoutPipe())
	check(t, killed.Start())
	defer func() { _, _ = killed.Process.Kill(), killed.Wait() }()
	must(bufio.NewReader(out).ReadString('\n'))
	p.visit("#/activity")
	p.sees("tbody tr", "unfinished", "running")
	p.click("tbody a", 0)
	p.sees("main", "still running", "The sandbox is still open")
	check(t, killed.Process.Kill())
	p.sees("main", fmt.Sprintf("(process %d of uid", killed.Process.Pid), "was killed", "The log ends here")
	p.shoot("killed")
	p.visit("#/activity")
	p.sees("tbody tr", "unfinished", "Sable was killed")
	h.sable("exec", "--", "true") // which clears away the killed one's sandbox
	h.sable("audit", "prune", "--older-than", "1d")
	same(t, len(must(os.ReadDir(h.log()+"-owners"))), 0)
}

func TestChangesThatCanBeUndone(t *testing.T) {
	testenv.Slow(t)
	h := home(t.TempDir())
	dir := h.project(t)
	h.shell(t, dir, "mkdir app; echo TOKEN=secret > app/.env; echo secret > app/mine.txt; echo plain > app/a.txt")
	// One sandbox makes several calls.
	mcp := h.command("mcp", "--workspace", dir, "--hide", "mine.txt")
	in, out := must(mcp.StdinPipe()), bufio.NewReader(must(mcp.StdoutPipe()))
	check(t, mcp.Start())
	ask := func(method, params string) {
		fmt.Fprintf(in, `{"jsonrpc": "2.0", "id": 1, "method": %q, "params": %s}`+"\n", method, params)
		must(out.ReadString('\n'))
	}
	ask("initialize", `{"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}`)
	for _, line := range []string{"echo three >> sum.py", "sed -i s/one/1/ sum.py; git commit -qam Second", "rm sum.py; mv app moved; echo new > data.csv"} {
		ask("tools/call", fmt.Sprintf(`{"name": "run_command", "arguments": {"command": %q}}`, line))
	}
	in.Close()
	check(t, mcp.Wait())

	address, key, _ := strings.Cut(h.ui(t), "/#key=")
	u := &user{t, address, key}
	id := h.sable("changes", "ls", "--undoable", "-q")
	all := get[struct{ Undoable undoableChanges }](u, "/console/changes/of?id="+id).Undoable
	if len(all.Calls) != 3 {
		t.Fatalf("got the calls %v", all.Calls)
	}
	diff := func(id, name string) string {
		d := get[difference](u, "/console/changes/diff?undo=1&id="+id+"&name="+url.QueryEscape(name))
		_, lines, _ := strings.Cut(d.Hunks, "\n")
		return lines + strings.Join(d.Notes, ";")
	}
	same(t, diff(all.Calls[0].ID, "sum.py"), " one\n two\n+three\n")
	same(t, diff(all.Calls[1].ID, "sum.py"), "-one\n+1\n two\n three\n")
	same(t, diff(id, "sum.py"), "-one\n-two\n")
	same(t, diff(id, "data.csv"), "-old\n+new\n")
	same(t, diff(id, "moved/a.txt"), "+plain\n")
	for _, file := range all.Files {
		if file.Type == "directory" {
			continue
		}
		if got := diff(id, file.Path); strings.Contains(got, "secret") {
			t.Errorf("%s shows %q", file.Path, got)
		}
	}
	check(t, os.WriteFile(filepath.Join(dir, "data.csv"), []byte("the host's\n"), 0o600))
	same(t, diff(id, "data.csv"), "not shown: it has changed since, and the code's version was not kept")
	for _, name := range []string{"plot.png", "../outside", "/etc/hostname"} {
		same(t, u.do("GET /console/changes/diff?undo=1&id="+id+"&name="+name).status, http.StatusConflict)
	}
	if shown := h.sable("audit", "show", id); !strings.Contains(shown, "commit: Second") || strings.Contains(shown, "host's own") {
		t.Errorf("the log tells of the commits so:\n%s", shown)
	}
}

func TestOnlyTheSandboxsCommitsAreRecorded(t *testing.T) {
	testenv.Slow(t)
	h := home(t.TempDir())
	dir := h.project(t)
	commits := func(script string) (subjects string) {
		t.Helper()
		result := must(jsonOf[sable.Result](h.shell(t, dir, script)))
		for line := range strings.Lines(h.sable("audit", "export", "--sandbox", result.SandboxID)) {
			if r := must(jsonOf[struct{ Body records.Commits }](line)); r.Body.Checkout != "" {
				for _, c := range r.Body.Commits {
					subjects += c.Action + ": " + c.Subject + "\n"
				}
			}
		}
		return subjects
	}
	const run = "git commit -q --allow-empty -m Host; sable exec 2>/dev/null --json "
	same(t, commits(run+`--workspace . -- sh -ec 'git checkout -qb side; git commit -q --allow-empty -m A; git checkout -q main; git merge -q --no-ff side; git reset -q HEAD~'`),
		"commit: A\nmerge: Merge made by the 'ort' strategy.\n")
	same(t, commits(run+`--workspace . --review -- git commit -q --allow-empty -m Waits`), "commit: Waits\n")
	same(t, commits(`git worktree add -q ../tree; cd ../tree; `+run+`--workspace . -- git commit -q --amend --allow-empty -m Amended`), "commit (amend): Amended\n")
	same(t, commits(run+`--workspace . -- sh -ec 'git init -q new; git -C new commit -q --allow-empty -m Held'`), "commit (initial): Held\n")
	h.sable("audit", "verify")
}

func jsonOf[T any](text string) (out T, err error) {
	err = json.Unmarshal([]byte(text), &out)
	return out, err
}

func (d *desk) showsWhatHappenedBetweenCalls(t *testing.T) {
	u, admin := d.user(t, "between"), d.user(t, "admin")
	id, box := u.sandbox(api.Setup{})
	u.run(box, `import subprocess
subprocess.run("git init -q . && git commit -q --allow-empty -m First", shell=True)
late = subprocess.Popen("until [ -e go ]; do sleep .02; done; echo late words", shell=True)`, "")
	same(t, u.send("PUT /v1/sandboxes/"+id+"/files?path=go", "").status/100, 2)
	p := d.signIn(u, "#/sandbox?sandbox="+id)
	p.sees("[aria-label='Output between calls']", "late words")
	u.run(box, `subprocess.run("git commit -q --allow-empty -m Second", shell=True)`, "")
	same(t, admin.do("DELETE /v1/sandboxes/"+id).status, http.StatusNoContent)
	p.sees("#ended", "it was destroyed", "at the request of key", "of tenant admin")
	same(t, p.eval("[$$('.commit + span').map(subject => subject.innerText), $('.generic')]"), "First,Second,")
	p.shoot("between-calls")
}
