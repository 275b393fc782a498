package compat_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/host/packages/indextest"
	"github.com/sable/sable/internal/testing/testenv"
)

// A use is what today's Sable must be able to do with something that the release stored.
type use func(today sable) error

// stored is one kind of thing in SABLE_HOME.
type stored struct {
	name string
	// path is where the release keeps it. Without that file or folder, its use must fail.
	path string
	// write has the release store it.
	write func(t *testing.T, old sable) use
}

// TestTheReleasesHomeOpensWhole fills one SABLE_HOME with the release's programs, and then uses each part with today's.
func TestTheReleasesHomeOpensWhole(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	old := sable{program: released(t, "bin/sable"), home: t.TempDir()}
	testenv.PythonModules(t, "pip")
	testenv.Program(t, "npm")
	removeIndex := serveIndex(t, &old)
	all := []stored{
		{"keys", "keys", storeKeys},
		{"image", "images", storeImage},
		{"pip package layer", "packages", storePackageLayer("--pip=tiny", "-c", "import tiny; print(tiny.word)")},
		{"npm package layer", "packages", storePackageLayer("--npm=tiny", "--lang=javascript", "-c", "console.log(require('tiny'))")},
		{"config", "sable.yaml", storeConfig},
		{"pending changes", "changes", storeChanges},
		{"interrupted changes", "changes", storeInterruptedChanges},
		{"audit log", "audit", storeLog}, // last, so that it has the records of all the others
	}
	uses := map[string]use{}
	for _, each := range all {
		uses[each.name] = each.write(t, old)
	}
	removeIndex()

	today := sable{program: testenv.CLI(), home: old.home, env: old.env}
	// The controls come first, and each has a copy of the home, so that none migrates or uses up the real one.
	for _, each := range all {
		t.Run("the check fails with no "+each.name, func(t *testing.T) {
			lacking := today
			lacking.home = t.TempDir()
			_, err := output(exec.Command("cp", "-a", old.home+"/.", lacking.home))
			check(t, err)
			check(t, os.RemoveAll(filepath.Join(lacking.home, each.path)))
			if uses[each.name](lacking) == nil {
				t.Errorf("it passed without %s", each.path)
			}
		})
	}
	for _, each := range all {
		t.Run(each.name, func(t *testing.T) { check(t, uses[each.name](today)) })
	}
}

// serveIndex points s at an index that has the package tiny, for pip and npm, until remove is called.
func serveIndex(t *testing.T, s *sable) (remove func()) {
	var index indextest.Index
	index.Wheel("tiny", "1.0", map[string]string{"tiny.py": "word = 'from the layer'"})
	index.NPM("tiny", nil, map[string]string{"index.js": "module.exports = 'from the layer'"})
	var removed atomic.Bool
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if removed.Load() {
			http.NotFound(w, r)
			return
		}
		index.ServeHTTP(w, r)
	}))
	t.Cleanup(site.Close)
	for name, value := range indextest.Env(site.URL, "") {
		s.env = append(s.env, name+"="+value)
	}
	return func() { removed.Store(true) }
}

func storeKeys(t *testing.T, old sable) use {
	tenant := old.must(t, "key", "create", "--tenant", "acme")
	admin := old.must(t, "key", "create", "--admin")
	revoked := old.must(t, "key", "create", "--tenant", "acme")
	old.must(t, "key", "revoke", strings.TrimPrefix(revoked, "e2b_")[:12])
	return func(today sable) error {
		return today.serve(func(api server) error {
			_, err := api.ask(revoked, "GET /v1/sandboxes", "", http.StatusUnauthorized)
			return errors.Join(err,
				api.answers(tenant, "POST /v1/run", `{"code": "print(6 * 7)"}`, `"stdout":"42\n"`),
				api.answers(admin, "GET /v1/audit?tenant=acme", "", `"tenant":"acme"`, "print(6 * 7)"))
		})
	}
}

// storeImage imports an image of two layers: this machine's shell with its libraries, and a text.
func storeImage(t *testing.T, old sable) use {
	image := imagetest.Image(imagetest.Shell(), imagetest.Tar("greeting=hello\n"))
	archive := filepath.Join(t.TempDir(), "image.tar")
	write(t, archive, string(imagetest.Save(map[string]v1.Image{"shell:1": image})))
	old.must(t, "image", "import", archive, "shell:1")
	return func(today sable) error {
		return today.prints("hello b\n", "exec", "--image=shell:1", "--", "/bin/sh", "-c", "read word </greeting; echo $word $A")
	}
}

func storePackageLayer(args ...string) func(*testing.T, sable) use {
	args = append([]string{"run", "--timeout=5m"}, args...)
	return func(t *testing.T, old sable) use {
		check(t, old.prints("from the layer\n", args...))
		return func(today sable) error { return today.prints("from the layer\n", args...) }
	}
}

const config = `version: 1
templates:
  default: {pool: 0}
  data:
    backend: native
    limits: {memory: 300m, cpus: 1, pids_limit: 99, disk: 64m, output_limit: 1m, timeout: 4m, max_timeout: 10m, idle_timeout: 15m, lifetime: 4h}
    volumes: [%q]
    hide: ["*.pem"]
    env: {GREETING: hello}
    packages: {pip: [tiny]}
    preload: [tiny]
    pool: 1
    fork: true
tenants:
  configured: {templates: [data], max_sandboxes: 20, max_memory: 1g, rate: 100, max_requests: 50}
server: {max_sandboxes: 100, max_memory: 2g, queue_timeout: 2m}
`

// storeConfig writes a config, and shows that the release serves it as today's Sable must.
func storeConfig(t *testing.T, old sable) use {
	data := t.TempDir()
	check(t, os.Chmod(data, 0o755))
	write(t, data+"/text", "mounted")
	write(t, old.home+"/sable.yaml", fmt.Sprintf(config, data+":/data"))
	key := old.must(t, "key", "create", "--tenant", "configured")
	serves := func(s sable) error {
		return s.serve(func(api server) error {
			const run = `{"template": "data", "code": "import os, tiny; print(os.environ['GREETING'], open('/data/text').read(), tiny.word)"}`
			return errors.Join(
				api.answers(key, "POST /v1/run", run, `"stdout":"hello mounted from the layer\n"`),
				api.answers(key, "GET /v1/templates", "", `"name":"data"`, `"memory":"300m"`, `"pids_limit":"99"`))
		}, "--config", s.home+"/sable.yaml")
	}
	check(t, serves(old))
	return serves
}

// edits are made to a workspace under review.
const edits = "echo new >edited; rm deleted; mv folder moved; ln -s edited link; echo : >program; chmod 755 program"

func newWorkspace(t *testing.T) string {
	dir := t.TempDir()
	check(t, os.Chmod(dir, 0o755))
	for _, name := range []string{"edited", "deleted", "kept", "folder/inner"} {
		write(t, filepath.Join(dir, name), "old\n")
	}
	return dir
}

// appliesEdits is the use of the set of changes id, which holds the edits to dir.
func appliesEdits(dir, id string) use {
	return func(today sable) error {
		if err := today.prints("-old\n+new\n", "changes", "diff", id); err != nil {
			return err
		}
		if _, err := today.run("changes", "apply", id); err != nil {
			return err
		}
		list := exec.Command("sh", "-c", "find . -mindepth 1 | sort; cat edited kept moved/inner; readlink link; find program -perm 755")
		list.Dir = dir
		got, err := output(list)
		const want = "./edited\n./kept\n./link\n./moved\n./moved/inner\n./program\nnew\nold\nold\nedited\nprogram\n"
		if err == nil && got != want {
			err = fmt.Errorf("the workspace has %q, not %q", got, want)
		}
		return err
	}
}

func storeChanges(t *testing.T, old sable) use {
	dir := newWorkspace(t)
	old.must(t, "exec", "--workspace", dir, "--review", "--", "sh", "-ec", edits)
	return appliesEdits(dir, newestChanges(t, old))
}

// storeInterruptedChanges kills the release while its sandbox runs, which leaves the view and not a list of changes.
func storeInterruptedChanges(t *testing.T, old sable) use {
	dir := newWorkspace(t)
	cmd := old.command("exec", "--timeout=5m", "--workspace", dir, "--review", "--", "sh", "-ec", edits+"; echo edited; sleep 300")
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}()
	_, err = bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	return appliesEdits(dir, newestChanges(t, old))
}

func newestChanges(t *testing.T, s sable) string {
	ids := strings.Fields(s.must(t, "changes", "ls", "-q"))
	if len(ids) == 0 {
		t.Fatal("no changes are pending")
	}
	return ids[len(ids)-1]
}

func storeLog(t *testing.T, old sable) use {
	var result struct {
		SandboxID string `json:"sandbox_id"`
	}
	printed := old.must(t, "run", "--json", "--audit-files", "-c", "print('to', 'stdout'); open('made', 'w').write('in a ' + 'file')")
	check(t, json.Unmarshal([]byte(printed), &result))
	dir := t.TempDir()
	key, export := old.must(t, "audit", "key"), old.must(t, "audit", "export")
	write(t, dir+"/export", export+"\n")
	write(t, dir+"/checkpoint", old.must(t, "audit", "checkpoint")+"\n")
	return func(today sable) error {
		err := errors.Join(
			today.prints("ok:", "audit", "verify", "--key", key, dir+"/export"),
			today.prints("ok:", "audit", "verify", "--checkpoint", dir+"/checkpoint", dir+"/export"),
			today.prints("to stdout", "audit", "show", result.SandboxID),
			today.prints("in a file", "audit", "show", result.SandboxID),
			today.prints(result.SandboxID, "audit", "ls", "--all"),
			today.prints("appended", "run", "-c", "print('appended')"),
			today.prints("print('appended')", "audit", "ls"),
			today.prints("ok:", "audit", "verify", "--key", key, "--checkpoint", dir+"/checkpoint"))
		if err != nil {
			return err
		}
		longer, err := today.run("audit", "export")
		if err != nil {
			return err
		}
		return keepsRecords(export, longer)
	}
}

// keepsRecords checks that a later export begins with all the records of an earlier one.
func keepsRecords(earlier, later string) error {
	want, got := records(earlier), records(later)
	if len(want) == 0 || len(got) <= len(want) {
		return fmt.Errorf("the export had %d records, and now has %d", len(want), len(got))
	}
	got = got[:len(want)]
	if !reflect.DeepEqual(want, got) {
		return fmt.Errorf("the release's records have changed:\n%s", cmp.Diff(want, got))
	}
	return nil
}

// records leaves out an export's header and trailer.
func records(export string) (all []map[string]any) {
	for line := range strings.Lines(export) {
		var record map[string]any
		if json.Unmarshal([]byte(line), &record) == nil && record["prev"] != nil {
			all = append(all, record)
		}
	}
	return all
}
