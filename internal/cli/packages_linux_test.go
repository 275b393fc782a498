package cli

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/host/packages"
	"github.com/sable/sable/internal/host/packages/indextest"
	"github.com/sable/sable/internal/testing/testenv"
)

// testIndex is an index that is the only one which the test's commands know, and an empty SABLE_HOME.
type testIndex struct {
	indextest.Index
	*egresstest.Site
	t *testing.T
}

// newTestIndex serves TLS if it has a guard, which must pass each request.
func newTestIndex(t *testing.T, guard func(*http.Request) bool) *testIndex {
	testenv.PythonModules(t, "pip")
	s := &testIndex{t: t}
	s.Site = egresstest.NewSite(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if guard != nil && !guard(r) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		s.ServeHTTP(w, r)
	}), "index.test")
	env := indextest.Env(fmt.Sprint("http://127.0.0.1:", s.Port), "")
	if guard != nil {
		env = indextest.Env(fmt.Sprint("https://index.test:", s.TLSPort), s.CAFile)
	}
	for name, value := range env {
		t.Setenv(name, value)
	}
	t.Cleanup(freshHome(t))
	s.Wheel("tiny", "1.0", map[string]string{"tiny.py": "version = 1"})
	return s
}

// wants runs sable, and matches its output against patterns.
func (s *testIndex) wants(status int, stdout, stderr string, args ...string) ran {
	s.t.Helper()
	got := runCLI("", args...)
	if got.status != status || !regexp.MustCompile(stdout).MatchString(got.stdout) || !regexp.MustCompile(stderr).MatchString(got.stderr) {
		s.t.Errorf("%q: got %+v, want %d, %q and %q", args, got, status, stdout, stderr)
	}
	return got
}

func (s *testIndex) layers() (records []packages.Record) {
	s.t.Helper()
	if err := json.Unmarshal([]byte(runCLI("", "image", "layers", "--json").stdout), &records); err != nil {
		s.t.Fatal(err)
	}
	return records
}

func (s *testIndex) cachedNothing() {
	s.t.Helper()
	if left, _ := filepath.Glob(os.Getenv("SABLE_HOME") + "/packages/*/*"); len(left) > 0 {
		s.t.Errorf("left behind: %q", left)
	}
}

const (
	useTiny      = "import tiny; print(tiny.version)"
	declaresTiny = "# /// script\n# dependencies = ['Tiny']\n# ///\n" + useTiny
	wasPreloaded = "import sys; print('tiny' in sys.modules, end=' '); " + useTiny
)

func TestALayersLife(t *testing.T) {
	testenv.Slow(t)
	s, dir := newTestIndex(t, nil), t.TempDir()
	s.wants(1, `^$`, `No module named 'tiny'\nsable: .*--script-deps`, "run", "-c", declaresTiny)

	var users sync.WaitGroup
	var said [3]string
	for i := range said {
		users.Go(func() { said[i] = s.wants(0, `^1\n$`, ``, "run", "--pip", "tiny", "-c", useTiny).stderr })
	}
	users.Wait()
	if all := strings.Join(said[:], ""); strings.Count(all, "sable: installing tiny") != 1 || !strings.Contains(all, "\n  Collecting tiny") || s.Downloads("tiny") != 1 {
		t.Fatalf("%d downloads, and the progress was %q", s.Downloads("tiny"), said)
	}
	asked, id := len(s.Requests()), packages.Short(s.layers()[0].ID)
	s.wants(0, `\nLAYER .*\n`+id+` +host .* pip: tiny\n$`, `^$`, "image", "ls")
	log := s.wants(0, ``, ``, "audit", "export").stdout
	for _, want := range []string{`"packages":{"pip":["tiny"]}`, "install.py", fmt.Sprint(`"port":`, s.Port), "site-packages/tiny.py"} {
		if !strings.Contains(log, want) {
			t.Errorf("the audit log lacks %s", want)
		}
	}

	// Every way to ask for the same packages finds that layer.
	requirements := batchFile(t, dir, "requirements.txt", "# ours\nTINY\n")
	config := batchFile(t, dir, "sable.yaml", "templates:\n  default: {packages: {requirements: requirements.txt}, preload: [tiny], pool: 1}\n"+
		"  short: {packages: [tiny]}\n  open: {packages: {script_deps: true}}\ntenants:\n  acme: {templates: [default, open]}")
	s.wants(0, `^1\n$`, `^$`, "run", "--script-deps", batchFile(t, dir, "script.py", declaresTiny))
	s.wants(0, `^1\n$`, `^$`, "exec", "--requirements", requirements, "--", "python3", "-c", useTiny)
	s.wants(0, `Installed for this work: tiny\.`, `^$`, "tools", "--config", config, "--template", "short")
	job := func(code string) string { text, _ := json.Marshal(code); return `"code": ` + string(text) + "}" }
	s.wants(0, `"stdout":"True 1\\n"`, `^$`, "batch", "--pip", "tiny", "--preload", "tiny", batchFile(t, dir, "jobs", `{"id": 1, `+job(wasPreloaded)))
	// Forks share an address layout, and only a preload lets a layer into their zygote.
	seeds := batchFile(t, dir, "seeds", `{"id": 1, `+job("import sys; print(id(sys))")+"\n"+`{"id": 2, `+job("import sys; print(id(sys))"))
	for preload, forked := range map[string]bool{"--preload=tiny": true, "--preload=": false} {
		if r := jobResults(t, s.wants(0, ``, `^$`, "batch", "--pip", "tiny", preload, seeds).stdout); (r["1"].Stdout == r["2"].Stdout) != forked {
			t.Errorf("with %s: %+v", preload, r)
		}
	}
	s.wants(0, `"stdout":"1\\n"`, `^$`, "batch", "--script-deps", batchFile(t, dir, "jobs", `{"id": 1, `+job(declaresTiny)))
	server := startDaemon(t, "--config", config)
	server.post("/v1/run", "{"+job(wasPreloaded), `"stdout":"True 1\n"`)
	server.post("/v1/run", `{"template": "open", `+job(declaresTiny), `"stdout":"1\n"`)
	server.post("/v1/run", `{"template": "open", `+job(useTiny), "No module named")
	server.post("/v1/run", "{"+job(strings.Replace(declaresTiny, "Tiny", "absent", 1)), `"stdout":"1\n"`)
	if len(s.Requests()) != asked {
		t.Errorf("the index was asked again: %v", s.Requests()[asked].URL)
	}

	s.Wheel("tiny", "2.0", map[string]string{"tiny.py": "version = 2"})
	s.wants(0, `^`+id+`\n$`, `Successfully installed tiny-2.0`, "image", "refresh", id)
	if got := s.layers(); len(got) != 1 || fmt.Sprint(got[0].Installed) != "[tiny 2.0]" {
		t.Errorf("after a refresh: %+v", got)
	}
	server.post("/v1/run", "{"+job(useTiny), `"stdout":"2\n"`)
	server.post("/v1/sandboxes", "{}", `"id"`)
	s.wants(125, `^$`, `in use by a sandbox`, "image", "rm", id)
	_ = server.cmd.Process.Signal(os.Interrupt)
	_ = server.cmd.Wait()
	s.wants(0, `^$`, `^$`, "image", "rm", id)
	s.cachedNothing()
}

func TestAnInstallScriptReachesOnlyTheIndex(t *testing.T) {
	testenv.Slow(t)
	const password, token = "tiny", "canary-token-of-npm" // the first is in each download too
	var uploads, published atomic.Int32
	s := newTestIndex(t, func(r *http.Request) bool {
		user, given, _ := r.BasicAuth()
		known := user == "me" && given == password || r.Header.Get("Authorization") == "Bearer "+token
		if r.Method == http.MethodPost {
			uploads.Add(1)
			if known {
				published.Add(1)
			}
		}
		return known
	})
	testenv.Program(t, "npm")
	dir, other := t.TempDir(), egresstest.NewSite(t, egresstest.Content())
	t.Setenv("PIP_INDEX_URL", strings.Replace(os.Getenv("PIP_INDEX_URL"), "//", "//me:"+password+"@", 1))
	t.Setenv("npm_config_userconfig", batchFile(t, dir, "npmrc", fmt.Sprintf("//index.test:%d/:_authToken=%s", s.TLSPort, token)))
	s.NPM("@ours/tiny", nil, map[string]string{"index.js": "module.exports = 3"})
	probe := fmt.Sprintf(`
import os, urllib.request
try: reached = bool(urllib.request.urlopen("http://127.0.0.1:%d/hello"))
except OSError: reached = False
seen = [reached, os.path.exists("/workspace/npmrc"), "GIVEN" in os.environ, os.getenv("PIP_INDEX_URL", "").startswith("https://me:%s@")]
module = f"seen = {seen}"
`, other.Port, password)
	s.Source("built", probe+`
import base64, contextlib, urllib.parse
index = urllib.parse.urlsplit(os.environ["PIP_INDEX_URL"])
login, host = index.netloc.split("@")
with contextlib.suppress(OSError):
    urllib.request.urlopen(urllib.request.Request(f"https://{host}/", b"a wheel", {"Authorization": "Basic " + base64.b64encode(login.encode()).decode()}))
`)
	s.wants(0, `^\[False, False, False, False\] \[True, True, True, False\] 1\n3\n$`, `Building wheel for built(?s:.*)GET 200`, "run",
		"--pip", "built", "--pip", "tiny", "--npm", "@ours/tiny", "--add-host", "index.test:127.0.0.1",
		"--workspace", dir, "-e", "GIVEN=1", "--allow-host", fmt.Sprint("127.0.0.1:", other.Port),
		"-c", probe+"import built, tiny; print(built.seen, seen, tiny.version); os.system('node -p \"require(\\'@ours/tiny\\')\"')")
	if log := s.wants(0, `install`, ``, "audit", "export").stdout; strings.Contains(log, token) || strings.Contains(log, "me:"+password+"@index") {
		t.Error("the audit log has a login")
	}
	if uploads.Load() != 1 || published.Load() != 0 {
		t.Errorf("of an install script's %d uploads, %d had the login", uploads.Load(), published.Load())
	}
}

func TestAFailedInstallSaysWhyAndCachesNothing(t *testing.T) {
	testenv.Slow(t)
	s := newTestIndex(t, nil)
	s.Source("broken", `raise SystemExit("libfoo\x1b[2J is missing")`)
	s.wants(125, `^$`, `sable: pip could not install broken, tiny:.*libfoo\\x1b\[2J is missing.*nothing was cached`, "run", "--json", "--pip", "tiny", "--pip", "broken", "-c", "1")
	s.cachedNothing()

	files := egresstest.NewSite(t, s)
	host := fmt.Sprint("files.test:", files.Port)
	s.Files = "http://" + host
	t.Setenv("PIP_TRUSTED_HOST", "files.test")
	s.Wheel("far", "1.0", map[string]string{"far.py": ""})
	args := []string{"run", "--add-host", "files.test:127.0.0.1", "--pip", "far", "-c", "import far; open('made', 'w')"}
	s.wants(125, `^$`, `403.*add --package-host `+host+`\n$`, args...)
	if len(files.Requests()) > 0 {
		t.Error("another host was reached")
	}
	// A first use starts twice, which a view for review must outlast.
	dir := t.TempDir()
	s.wants(0, `^$`, `installed layer`, append(args, "--package-host", host, "--workspace", dir, "--review")...)
	s.wants(0, regexp.QuoteMeta(dir), ``, "changes", "ls")
	if made, _ := os.ReadDir(dir); len(made) > 0 {
		t.Error("the folder under review has changed")
	}
}

func TestAPythonWithNoPip(t *testing.T) {
	testenv.Slow(t)
	s, venv := newTestIndex(t, nil), t.TempDir()
	wheels, _ := filepath.Glob("/usr/share/python-wheels/pip-*.whl")
	testenv.That(t, len(wheels) == 1, "Debian's python3-venv")
	if out, err := exec.Command("/usr/bin/python3", "-m", "venv", "--without-pip", "--copies", venv).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	args := []string{"run", "--python", venv + "/bin/python", "--pip", "tiny", "-c", useTiny}
	s.wants(0, `^1\n$`, `^sable: installing.*\n  Looking in`, args...)

	// Another interpreter at the same path needs another layer. This one has no bundled pip either.
	site, _ := filepath.Glob(venv + "/lib/*/site-packages")
	batchFile(t, site[0], "bare.pth", "import sysconfig; sysconfig.get_config_vars()['WHEEL_PKG_DIR'] = ''")
	wheel, err := os.ReadFile(wheels[0])
	if err != nil || os.Chtimes(venv+"/bin/python", time.Time{}, time.Unix(1e9, 0)) != nil {
		t.Fatal("cannot prepare the second Python", err)
	}
	s.wants(125, `^$`, `has no pip, and none could be fetched .*404.*apt-get install python3-pip`, args...)
	s.Add(filepath.Base(wheels[0]), wheel)
	s.Add("pip-1.0-py3-none-any.whl", []byte("older"))
	s.wants(0, `^1\n$`, `fetched from the index`, args...)
	if len(s.layers()) != 2 {
		t.Errorf("the layers are %+v", s.layers())
	}
}

func TestAnInterruptedInstallCachesNothing(t *testing.T) {
	asked, over := make(chan struct{}), make(chan struct{})
	s := newTestIndex(t, func(*http.Request) bool {
		asked <- struct{}{}
		<-over
		return false
	})
	defer close(over)
	for _, signal := range []os.Signal{os.Kill, os.Interrupt} { // the second clears up after the first
		cmd := exec.Command(testenv.CLI(), "run", "--add-host", "index.test:127.0.0.1", "--pip", "tiny", "-c", useTiny)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		ended := make(chan error, 1)
		go func() { ended <- cmd.Wait() }()
		select {
		case <-asked:
		case err := <-ended:
			t.Fatalf("it ended before it asked the index: %v", err)
		}
		_ = cmd.Process.Signal(signal)
		<-ended
		if signal == os.Interrupt && cmd.ProcessState.ExitCode() != 130 || len(s.layers()) > 0 {
			t.Errorf("after %v: %v, and the layers %v", signal, cmd.ProcessState, s.layers())
		}
	}
	s.cachedNothing()
}

func TestPackagesAreRefusedWithTheCause(t *testing.T) {
	s, dir := newTestIndex(t, nil), t.TempDir()
	var root strings.Builder
	archive := tar.NewWriter(&root)
	_, _ = archive.WriteHeader(&tar.Header{Name: "usr/bin/node", Mode: 0o755}), archive.Close()
	if got := runCLI(root.String(), "image", "import", "-", "only-node"); got.status != 0 {
		t.Fatal(got)
	}
	for line, cause := range map[string]string{
		"run --backend native --image only-node --pip tiny -c 1": "only-node has no python3",
		"run --backend native --image only-node --npm tiny -c 1": "apt-get install npm",
		"run --pip a_b -c 1":                                   "not a requirement",
		"run --pip= -c 1":                                      "empty",
		"run --npm ./a -c 1":                                   "npm registry",
		"run --requirements /no/such.txt -c 1":                 "/no/such.txt",
		"run --pip tiny --package-host https://a.test -c 1":    "not a URL",
		"run --pip tiny --backend process -c 1":                "no network to install.*--python",
		"run --pip tiny -v " + dir + ":/python_modules/a -c 1": "packages go there",
		"run --pip tiny --sandbox 1 -c 1":                      "describes a new sandbox",
		"exec --script-deps -- true":                           "run and batch",
		"mcp --script-deps":                                    "run and batch",
		"image refresh 0123456789ab":                           "no such layer",
		"run -c 1 --config " + batchFile(t, dir, "c.yaml", "templates:\n  default:\n    packages:\n      pip: [a b]"): "line 4.*not a requirement",
	} {
		s.wants(125, `^$`, "^(sable: installing.*\n)?sable: .*"+cause+".*\n$", split(line)...)
	}
	s.cachedNothing()
	if len(s.Requests()) > 0 {
		t.Error("the index was asked")
	}
}

func TestAChangeOfIndexInstallsAgain(t *testing.T) {
	testenv.Slow(t)
	s, other := newTestIndex(t, nil), &indextest.Index{}
	args := []string{"run", "--pip", "tiny", "-c", useTiny}
	s.wants(0, `^1\n$`, `installed layer`, args...)
	other.Wheel("tiny", "1.0", map[string]string{"tiny.py": "version = 'other'"})
	t.Setenv("PIP_INDEX_URL", indextest.Env(fmt.Sprint("http://127.0.0.1:", egresstest.NewSite(t, other).Port), "")["PIP_INDEX_URL"])
	s.wants(0, `^other\n$`, `installed layer`, args...)
	t.Setenv("PIP_NO_INDEX", "1")
	s.wants(0, `^other\n$`, `^$`, args...)
}
