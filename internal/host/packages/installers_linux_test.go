package packages_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher"
	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/packages/indextest"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// extended stands for an image that has one more folder, whose bin is first on its PATH.
type extended struct {
	backend.Backend
	folder mounts.Mount
	env    []string
}

func (b extended) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	with := *plan
	with.Mounts = append(slices.Clip(plan.Mounts), b.folder)
	in, err := b.Backend.Start(ctx, &with)
	if err == nil {
		in.(*launcher.Instance).Details.Env = append(b.env, "PATH="+b.folder.Guest+"/bin:/usr/local/bin:/usr/bin:/bin")
	}
	return in, err
}

func imageWith(t *testing.T, dir, guest string, env ...string) sable.Backend {
	planned, err := mounts.Plan([]mounts.Request{{Host: dir, Guest: guest}}, mounts.Policy{})
	must(t, err)
	backends, _ := backend.Candidates(native.New())
	return backend.Only(extended{backends[0], planned[0], env})
}

func currentInstallers(t *testing.T) string {
	dir := os.Getenv("SABLE_TEST_INSTALLERS")
	testenv.That(t, dir != "", "SABLE_TEST_INSTALLERS, from rigs/installers")
	return dir
}

// venvWithCurrentPip returns the venv's folder.
func venvWithCurrentPip(t *testing.T) string {
	venv := t.TempDir()
	must(t, exec.Command("/usr/bin/python3", "-m", "venv", "--without-pip", venv).Run())
	site, _ := filepath.Glob(venv + "/lib/*/site-packages")
	must(t, exec.Command("cp", "-a", currentInstallers(t)+"/python/.", site[0]).Run())
	return venv
}

// testIndex is the only index that a test knows, with an empty SABLE_HOME.
type testIndex struct {
	indextest.Index
	t       *testing.T
	backend sable.Backend
	spec    sable.Spec
	failing atomic.Value // the part of a path for which the index is down
}

func newTestIndex(t *testing.T, backend sable.Backend) *testIndex {
	m := &testIndex{t: t, backend: backend, spec: sable.Spec{Limits: sable.Limits{Timeout: 5 * time.Minute}}}
	site := egresstest.NewSite(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if part, _ := m.failing.Load().(string); part != "" && strings.Contains(r.URL.Path, part) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		m.ServeHTTP(w, r)
	}))
	t.Setenv("SABLE_HOME", t.TempDir())
	for name, value := range indextest.Env(fmt.Sprint("http://localhost:", site.Port), "") {
		t.Setenv(name, value)
	}
	return m
}

// wants runs a shell line with the packages, while this process has the variables.
// want is what the line prints or, after "error: ", a part of the refusal.
func (m *testIndex) wants(want string, p sable.Packages, line string, variables ...string) {
	m.t.Helper()
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		defer m.t.Setenv(name, os.Getenv(name))
		m.t.Setenv(name, value)
	}
	spec := m.spec
	spec.Packages = p
	layers := func() []string {
		all, _ := filepath.Glob(os.Getenv("SABLE_HOME") + "/packages/*/*/*.*")
		return all
	}
	before := layers()
	r, err := sable.Run(m.t.Context(), m.backend, spec, sable.Code{Source: line, Language: sable.Bash})
	if part, refused := strings.CutPrefix(want, "error: "); refused {
		if err == nil || !strings.Contains(err.Error(), part) || !slices.Equal(layers(), before) {
			m.t.Errorf("%v with %q: got %+v, %v and the layers %q, want a refusal with %q", p, variables, r, err, layers(), part)
		}
	} else if err != nil || strings.TrimSpace(r.Stdout) != want {
		m.t.Errorf("%v with %q: got %+v, %v, want %q", p, variables, r, err, want)
	}
}

func (m *testIndex) file(text string) string {
	name := filepath.Join(m.t.TempDir(), "file")
	must(m.t, os.WriteFile(name, []byte(text), 0o644))
	return name
}

func pip(requirements ...string) sable.Packages { return sable.Packages{Pip: requirements} }
func npm(names ...string) sable.Packages        { return sable.Packages{NPM: names} }

func day(year int) time.Time { return time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC) }

const tinyVersion = `python3 -c 'import tiny; print(tiny.version)'`

// pipTestIndex has tiny 1.0 from 2020, and 2.0 from an hour ago.
func pipTestIndex(t *testing.T) *testIndex {
	testenv.PythonModules(t, "pip")
	m := newTestIndex(t, native.New())
	m.Wheel("undated", "1.0", nil)
	m.Now = day(2020)
	m.Wheel("tiny", "1.0", map[string]string{"tiny.py": "version = 1"})
	m.Source("built", "import tiny; module = f'version = {tiny.version}'", "tiny")
	m.Now = time.Now().Add(-time.Hour)
	m.Wheel("tiny", "2.0", map[string]string{"tiny.py": "version = 2"})
	return m
}

func TestPipsUploadCutoffHolds(t *testing.T) {
	testenv.Slow(t)
	for _, release := range []string{"the system's", "current"} {
		t.Run(release, func(t *testing.T) {
			m := pipTestIndex(t)
			if release == "current" {
				m.spec.Python = venvWithCurrentPip(t) + "/bin/python"
			}
			// It holds for what a build needs too, and a package layer from without it is not used.
			const both = `python3 -c 'import built, tiny; print(built.version, tiny.version)'`
			m.wants("2", pip("tiny"), tinyVersion)
			m.wants("1", pip("tiny"), tinyVersion, "PIP_CONFIG_FILE="+m.file("[install]\nuploaded-prior-to = 2021-01-01"))
			m.wants("1 1", pip("tiny", "built"), both, "PIP_UPLOADED_PRIOR_TO=P7D")
			m.wants("error: does not provide upload-time", pip("undated"), "", "PIP_UPLOADED_PRIOR_TO=P7D")
			m.failing.Store("/")
			m.wants("2", pip("tiny"), tinyVersion, "PIP_NO_INDEX=1")
		})
	}
}

func TestPipsOtherSettingsHold(t *testing.T) {
	testenv.Slow(t)
	m := pipTestIndex(t)
	_, wheel := indextest.WheelFile("tiny", "1.0", map[string]string{"tiny.py": "version = 1"})
	m.wants("1", pip("tiny"), tinyVersion, "PIP_CONSTRAINT="+m.file("tiny<2"))
	m.wants("error: Hashes are required", pip("tiny==1.0"), "", "PIP_REQUIRE_HASHES=1")
	m.wants("1", pip(fmt.Sprintf("tiny==1.0 --hash=sha256:%x", sha256.Sum256(wheel))), tinyVersion, "PIP_REQUIRE_HASHES=1")
	m.wants("error: No matching distribution", pip("tiny"), "", "PIP_NO_BINARY=tiny")
	// The variable adds to the file's value.
	m.wants("error: No matching distribution", pip("built"), "", "PIP_CONFIG_FILE="+m.file("[global]\nonly-binary = :all:"), "PIP_ONLY_BINARY=other")

	venv := venvWithCurrentPip(t)
	m.spec.Python = venv + "/bin/python"
	m.wants("1", pip("built"), `python3 -c 'import built; print(built.version)'`, "PIP_BUILD_CONSTRAINT="+m.file("tiny<2"))
	// The same venv, had it an old pip.
	init, _ := filepath.Glob(venv + "/lib/*/site-packages/pip/__init__.py")
	must(t, os.WriteFile(init[0], []byte(`__version__ = "21.3"`), 0o644))
	m.wants("error: pip 21.3 is too old for only-final", pip("tiny"), "", "PIP_ONLY_FINAL=:all:")
	must(t, os.WriteFile(venv+"/pip.conf", []byte("[global]\nuploaded-prior-to = P7D"), 0o644))
	m.wants("error: pip 21.3 is too old for uploaded-prior-to", pip("tiny"), "")
}

func TestPipInstallsInAnImagesVenv(t *testing.T) {
	testenv.Slow(t)
	venv := venvWithCurrentPip(t)
	m := newTestIndex(t, imageWith(t, venv, venv))
	m.spec.Workspace = t.TempDir()
	file, data := indextest.WheelFile("tiny", "2.0", map[string]string{"tiny.py": "version = 2"})
	must(t, os.WriteFile(filepath.Join(m.spec.Workspace, file), data, 0o644))
	m.Wheel("tiny", "1.0", map[string]string{"tiny.py": "version = 1"})
	const exists = `python3 -c 'import importlib.util as u; print(bool(u.find_spec("tiny")))'`
	// A venv that the code makes has only what is installed in it.
	m.wants("1\n2\nFalse\nFalse\n2", pip("tiny"), strings.Join([]string{
		tinyVersion, "pip install -q --no-index *.whl", tinyVersion, "pip uninstall -qy tiny", exists, "python3 -m venv --without-pip /tmp/new",
		"pip --python /tmp/new/bin/python install -q --no-index *.whl", exists, ". /tmp/new/bin/activate", tinyVersion,
	}, " && "))
}

func TestAnOldNPMIsNotTrustedWithWhatItDoesNotKnow(t *testing.T) {
	testenv.Slow(t)
	// This stands for an npm from before those settings: it does not list them.
	dir := t.TempDir()
	must(t, os.Mkdir(dir+"/bin", 0o755))
	script := "#!/bin/sh\ncase $* in *'config list'*) echo '{}' ;; *) exec " + testenv.Program(t, "npm") + ` "$@" ;; esac`
	must(t, os.WriteFile(dir+"/bin/npm", []byte(script), 0o755))
	m := npmTestIndex(t, imageWith(t, dir, "/opt/old"))
	m.wants("error: too old for allow-git", npm("scripted"), "", "npm_config_allow_git=none")
	m.wants("error: scripted has an install script", npm("scripted"), "", "npm_config_allow_scripts=scripted")
}

const builtWord = `node -p 'require("scripted")'`

func npmTestIndex(t *testing.T, backend sable.Backend) *testIndex {
	testenv.Program(t, "npm")
	m := newTestIndex(t, backend)
	m.NPM("scripted", map[string]any{"scripts": map[string]string{"postinstall": "echo built >built"}}, map[string]string{
		"index.js": "try { module.exports = require('fs').readFileSync(__dirname + '/built', 'utf8') } catch { module.exports = 'bare' }",
	})
	return m
}

// forgetScripts makes each package layer what an earlier release of Sable would have left, with or without the script's work.
func forgetScripts(t *testing.T, scriptsRan bool) {
	unwanted, _ := filepath.Glob(os.Getenv("SABLE_HOME") + "/packages/*/*/*/scripts-run")
	if built, _ := filepath.Glob(os.Getenv("SABLE_HOME") + "/packages/*/*/*/files/node_modules/scripted/built"); !scriptsRan {
		unwanted = append(unwanted, built...)
	}
	for _, file := range unwanted {
		must(t, os.Remove(file))
	}
}

func TestNPM12RunsInstallScriptsOrRefuses(t *testing.T) {
	testenv.Slow(t)
	m := npmTestIndex(t, imageWith(t, currentInstallers(t), "/opt/current", "NPM_CONFIG_IGNORE_SCRIPTS=true"))
	m.wants("12\nbuilt", npm("scripted"), "npm --version 2>/dev/null | cut -d. -f1;"+builtWord)

	forgetScripts(t, false)
	m.failing.Store("/")
	m.wants("error: 403", npm("scripted"), builtWord)
	m.failing.Store("")
	m.wants("built", npm("scripted"), builtWord)

	m.wants("error: not covered by allowScripts", npm("scripted"), "", "npm_config_allow_scripts=other")
	m.wants("built", npm("scripted"), builtWord, "npm_config_userconfig="+m.file("allow-scripts[]=other\nallow-scripts[]=scripted"))
	m.wants("bare", npm("scripted"), builtWord, "npm_config_userconfig="+m.file("ignore-scripts"))
}

func TestAnEarlierLayerOfAnOlderNPMNeedsNoIndex(t *testing.T) {
	testenv.Slow(t)
	version, err := exec.Command(testenv.Program(t, "npm"), "--version").Output()
	must(t, err)
	var major int
	_, _ = fmt.Sscanf(string(version), "%d", &major)
	if major >= 12 {
		t.Skip("needs an npm before 12")
	}
	m := npmTestIndex(t, native.New())
	m.wants("built", npm("scripted"), builtWord)
	forgetScripts(t, true)
	m.failing.Store("/")
	m.wants("built", npm("scripted"), builtWord)
}

func TestNPMsSettingsHold(t *testing.T) {
	testenv.Slow(t)
	m := npmTestIndex(t, native.New())
	m.Now = day(2020)
	m.NPM("tiny", nil, map[string]string{"index.js": "module.exports = 1"})
	m.Now = time.Now().Add(-time.Hour)
	m.NPM("tiny", map[string]any{"version": "2.0.0"}, map[string]string{"index.js": "module.exports = 2"})
	const version = `node -p 'require("tiny")'`
	m.wants("2", npm("tiny"), version)
	m.wants("1", npm("tiny"), version, "npm_config_userconfig="+m.file("before=2999-01-01"), "NPM_CONFIG_MIN_RELEASE_AGE=7")
	m.wants("error: set it to a number of days", npm("tiny"), "", "npm_config_min_release_age=7d")
}

func TestALayerThatLacksADownloadIsNotCached(t *testing.T) {
	testenv.Slow(t)
	m := npmTestIndex(t, native.New())
	m.NPM("tool", map[string]any{"optionalDependencies": map[string]string{"tool-linux": "1", "tool-darwin": "1", "unbuildable": "1", "unpublished": "1"}}, nil)
	m.NPM("tool-linux", map[string]any{"os": []string{"linux"}}, nil)
	m.NPM("tool-darwin", map[string]any{"os": []string{"darwin"}}, nil)
	m.NPM("unbuildable", map[string]any{"scripts": map[string]string{"install": "exit 1"}}, nil)
	m.failing.Store("tool-linux-1")
	m.wants("error: could not download", npm("tool"), "")
	m.failing.Store("")
	m.wants("tool\ntool-linux", npm("tool"), "ls /node_modules")
}
