package project

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
)

// makers are shell functions that lay out installations, with compiled programs that do nothing.
const makers = `
file() { for f; do case $f in */*) [ -d "${f%/*}" ] || mkdir -p "${f%/*}"; esac; echo canary > "$f"; done; }
elf() { for f; do file "$f"; printf '\177ELF' > "$f"; done; }
python() { elf "$1/bin/python3"; ln -s python3 "$1/bin/python"; file "$1/lib/python3.12/os.py" "$1/pip.conf"; }
conda() { python "$1"; file "$1/conda-meta/state" "$1/.condarc" "$1/pkgs/urls.txt" "$1/etc/conda/activate.d/keys.sh" "$1/condabin/conda"; }
node() { elf "$1/bin/node"; file "$1/include/node/node.h" "$1/etc/npmrc" "$1/lib/node_modules/npm/npmrc"; }
golang() { elf "$1/bin/go" "$1/pkg/tool/compile"; }
jdk() { elf "$1/bin/java"; file "$1/release" "$1/conf/management/jmxremote.password"; }
venv() { mkdir -p "$1/bin"; echo "home = $2/bin" > "$1/pyvenv.cfg"; ln -s "$2/bin/python3" "$1/bin/python3"; ln -s python3 "$1/bin/python"; }
`

// developer is a home folder, with a project in app.
type developer struct {
	*testing.T
	home string
	Request
}

// newDeveloper runs script in an empty home folder, and leaves this process no variables but HOME and PATH, in which ~ is that folder.
func newDeveloper(t *testing.T, path, script string) *developer {
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("/bin/sh", "-ec", makers+"mkdir app\n"+script)
	cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "PATH=/usr/bin:/bin"}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		t.Setenv(name, "")
	}
	t.Setenv("HOME", home)
	t.Setenv("PATH", strings.ReplaceAll(path, "~", home))
	d := &developer{T: t, home: home}
	d.Named, d.Toolchains = home+"/app", true
	if d.Mounts, err = mounts.Plan([]mounts.Request{{Host: d.Named, Guest: protocol.Workspace, Writable: true}}, mounts.Policy{}); err != nil {
		t.Fatal(err)
	}
	d.Workspace = d.Mounts[0]
	return d
}

type found struct {
	*developer
	*Environment
	installed mounts.Installed
}

func (d *developer) find() found {
	e, err := Find(d.Request)
	if err != nil {
		d.Fatal(err)
	}
	return found{d, e, e.Installed.Beside(nil, d.Mounts)}
}

// sees reports whether a sandbox could open a path in the home folder.
func (f found) sees(rel string) bool {
	name := filepath.Join(f.home, rel)
	for range 8 {
		for at, target := range f.installed.Links {
			if slashpath.Within(name, at) && filepath.IsAbs(target) {
				name = target + name[len(at):]
			} else if slashpath.Within(name, at) {
				name = filepath.Join(at, "..", target) + name[len(at):]
			}
		}
	}
	return exists(name) && slices.ContainsFunc(f.installed.Mounts, func(m mounts.Mount) bool {
		return slashpath.Within(name, m.Guest) && !slices.ContainsFunc(m.Masks, func(mask mounts.Mask) bool { return name == m.Guest+"/"+mask.Path })
	})
}

func (f found) check(seen, unseen string) {
	f.Helper()
	for rel := range strings.FieldsSeq(seen) {
		if !f.sees(rel) {
			f.Errorf("%s is not shown; %v are", rel, f.Shown)
		}
	}
	for rel := range strings.FieldsSeq(unseen) {
		if !exists(filepath.Join(f.home, rel)) || f.sees(rel) {
			f.Errorf("%s is shown, or was never there", rel)
		}
	}
}

// ownPath returns the folders on the PATH that are in the home folder, relative to it.
func (f found) ownPath() string {
	var own []string
	for _, dir := range f.Path {
		if rel, ok := strings.CutPrefix(dir, f.home+"/"); ok {
			own = append(own, rel)
		}
	}
	return strings.Join(own, " ")
}

func TestAVenvsInterpreterIsShownAtThePathThatItRecorded(t *testing.T) {
	for base, script := range map[string]string{
		".pyenv/versions/3.12.1":                   "python .pyenv/versions/3.12.1",
		".local/share/uv/python/cpython-3.12-x":    "python .local/share/uv/python/cpython-3.12.3-x; ln -s cpython-3.12.3-x .local/share/uv/python/cpython-3.12-x",
		"miniconda3":                               "conda miniconda3",
		"miniforge3/envs/ml":                       "conda miniforge3/envs/ml",
		".asdf/installs/python/3.12.1":             "python disk/asdf/installs/python/3.12.1; ln -s disk/asdf .asdf",
		".local/share/mise/installs/python/3.12.1": "python .local/share/mise/installs/python/3.12.1",
		".local": "python .local/share/uv/python/p; mkdir .local/bin; ln -s ~/.local/share/uv/python/p/bin/python3 .local/bin",
	} {
		t.Run(base, func(t *testing.T) {
			d := newDeveloper(t, "", script+"; python .pyenv/versions/other; venv app/.venv ~/"+base)
			d.Toolchains = false
			f := d.find()
			f.check(base+"/bin/python3", ".pyenv/versions/other/bin/python3")
			if f.Venv != ".venv" || len(f.Shown) != 1 || len(f.Notes) > 0 {
				t.Errorf("got %+v", f.Environment)
			}
			d.SystemOnly = true
			if f := d.find(); len(f.installed.Mounts)+len(f.installed.Links) > 0 || f.Venv != "" {
				t.Errorf("for the system only, got %+v", f.Environment)
			}
		})
	}
}

func TestWhatCodeCanPlantExposesNothing(t *testing.T) {
	for name, script := range map[string]string{
		"a home that is no Python":          "venv app/.venv ~/.ssh",
		"a Python outside every manager":    "venv app/.venv ~/other/env",
		"a way out of a manager's folder":   "venv app/.venv ~/.pyenv/versions/3.12.1/../../../other/env",
		"a manager's folder of no Python":   "file .pyenv/versions/keys/bin/python3; venv app/.venv ~/.pyenv/versions/keys",
		"the manager's whole folder":        "venv app/.venv ~/.pyenv",
		"a link in the project":             "ln -s ~/other/env app/base; venv app/.venv ~/app/base",
		"a venv that is a link":             "venv elsewhere ~/.pyenv/versions/3.12.1; ln -s ~/elsewhere app/.venv",
		"a config that is a link":           "venv elsewhere ~/.pyenv/versions/3.12.1; mkdir app/.venv; ln -s ~/elsewhere/pyvenv.cfg app/.venv",
		"a config that is a pipe":           "mkdir app/.venv; mkfifo app/.venv/pyvenv.cfg app/.python-version",
		"a loop of links":                   "file app/.venv/pyvenv.cfg; mkdir app/.venv/bin; ln -s python app/.venv/bin/python",
		"a .pth file":                       "venv app/.venv /usr; mkdir app/.venv/lib; echo ~/other > app/.venv/lib/x.pth",
		"a version that is a path":          "echo ../../other/env > app/.python-version; echo python ~/other/env > app/.tool-versions",
		"a link in a folder on the PATH":    "ln -s ~/other/env app/tools",
		"a Python that is the whole .local": "python .local; venv app/.venv ~/.local",
	} {
		t.Run(name, func(t *testing.T) {
			f := newDeveloper(t, "~/app/tools/bin:/usr/bin", "file .ssh/bin/python3; python other/env; python .pyenv/versions/3.12.1; "+script).find()
			if i := slices.IndexFunc(f.installed.Mounts, func(m mounts.Mount) bool { return slashpath.Within(m.Host, f.home) }); i >= 0 {
				t.Errorf("%s is shown", f.installed.Mounts[i].Host)
			}
		})
	}
}

// An earlier sandbox may have written the venv of another project, which the user has activated since.
func TestAnotherProjectsVenvLeadsNowhere(t *testing.T) {
	f := newDeveloper(t, "~/last/.venv/bin", `file .ssh/key; python other/env; venv last/.venv ~/other/env; ln -s ~/.ssh last/.venv/lib
		venv app/.venv ~/last/.venv`).find()
	f.check("last/.venv/pyvenv.cfg", ".ssh/key last/.venv/lib/key other/env/bin/python3")
}

func TestToolchainsComeInTheUsersOrderWithoutCredentials(t *testing.T) {
	f := newDeveloper(t, "~/bin:~/.cargo/bin:~/.nvm/versions/node/v20.1.0/bin:~/.pyenv/shims:~/miniconda3/condabin:~/.local/bin:~/maven/bin:~/.sdkman/candidates/java/current/bin:~/app/bin", `
		file bin/deploy bin/uv .npmrc .m2/settings.xml .local/bin/script app/bin/node
		elf .cargo/bin/rustup .rustup/toolchains/stable/bin/rustc .local/bin/uv; file .cargo/credentials.toml .rustup/settings.toml
		node .nvm/versions/node/v20.1.0; node .nvm/versions/node/v22.0.0; conda miniconda3; conda miniconda3/envs/private
		python .pyenv/versions/3.11.2; python .pyenv/versions/3.12.1; echo 3.11.2 > .pyenv/version; file .pyenv/shims/python3
		file maven/bin/mvn maven/boot/x.jar maven/conf/settings.xml
		jdk .sdkman/candidates/java/21-tem; ln -s 21-tem .sdkman/candidates/java/current
		venv .local/share/pipx/venvs/poetry ~/.pyenv/versions/3.12.1; file .local/share/pipx/venvs/poetry/bin/poetry
		ln -s ~/.local/share/pipx/venvs/poetry/bin/poetry .local/bin`).find()
	want := ".cargo/bin .nvm/versions/node/v20.1.0/bin .pyenv/versions/3.11.2/bin miniconda3/condabin .local/bin maven/bin .sdkman/candidates/java/current/bin"
	if got := f.ownPath(); got != want || f.Env["RUSTUP_HOME"] != f.home+"/.rustup" {
		t.Errorf("got the PATH %s, and %v", got, f.Env)
	}
	f.check(`.cargo/bin/rustup .rustup/toolchains/stable/bin/rustc .rustup/settings.toml .nvm/versions/node/v20.1.0/bin/node miniconda3/bin/python3
		.local/bin/uv .local/bin/poetry .pyenv/versions/3.12.1/bin/python3 maven/boot/x.jar .sdkman/candidates/java/current/bin/java`,
		`bin/deploy bin/uv .npmrc .m2/settings.xml .local/bin/script .cargo/credentials.toml maven/conf/settings.xml .pyenv/versions/3.11.2/pip.conf
		.nvm/versions/node/v20.1.0/etc/npmrc .nvm/versions/node/v20.1.0/lib/node_modules/npm/npmrc .nvm/versions/node/v22.0.0/bin/node
		miniconda3/.condarc miniconda3/conda-meta/state miniconda3/pkgs/urls.txt miniconda3/etc/conda/activate.d/keys.sh miniconda3/envs/private/bin/python3
		.sdkman/candidates/java/21-tem/conf/management/jmxremote.password`)
}

func TestAProjectChoosesAmongInstalledVersions(t *testing.T) {
	const installed = `for v in 3.1.5 3.11.2 3.11.10 pypy3.11-7; do python .pyenv/versions/$v; done; python .local/share/uv/python/cpython-3.13.1-linux
		for v in 18.9.0 18.20.1 20.1.0; do node .nvm/versions/node/v$v; done; mkdir -p .nvm/alias/lts; echo v18.99.0 > .nvm/alias/lts/hydrogen
		node .local/share/fnm/node-versions/v21.0.0/installation; node .volta/tools/image/node/16.0.0; node .local/share/mise/installs/node/22.1.0
		golang sdk/go1.21.3; golang .asdf/installs/golang/1.20.1/go; jdk .sdkman/candidates/java/17.0.9-tem; jdk .sdkman/candidates/java/17.0.10-zulu
		cd app; `
	for pin, want := range map[string]string{
		"echo 3.11 > .python-version":                        ".pyenv/versions/3.11.10/bin",
		"echo 3.1 > .python-version":                         ".pyenv/versions/3.1.5/bin",
		`printf '# both\n3.13\n3.11.2\n' > .python-version`:  ".local/share/uv/python/cpython-3.13.1-linux/bin .pyenv/versions/3.11.2/bin",
		"echo v18 > .nvmrc":                                  ".nvm/versions/node/v18.20.1/bin",
		"echo lts/hydrogen > .nvmrc":                         ".nvm/versions/node/v18.20.1/bin",
		"echo 21 > .node-version":                            ".local/share/fnm/node-versions/v21.0.0/installation/bin",
		`echo '{"volta":{"node":"16.0.0"}}' > package.json`:  ".volta/tools/image/node/16.0.0/bin",
		`printf '[tools]\nnode = "22"\n' > mise.toml`:        ".local/share/mise/installs/node/22.1.0/bin",
		`printf 'golang 1.20.1\nnodejs 20' > .tool-versions`: ".nvm/versions/node/v20.1.0/bin .asdf/installs/golang/1.20.1/go/bin",
		"echo 1.21 > .go-version":                            "sdk/go1.21.3/bin",
		"echo java=17.0.9-tem > .sdkmanrc":                   ".sdkman/candidates/java/17.0.9-tem/bin",
	} {
		t.Run(want, func(t *testing.T) {
			f := newDeveloper(t, "/usr/bin", installed+pin).find()
			if !strings.HasPrefix(f.ownPath(), want) || !strings.HasPrefix(f.Path[0], f.home) || len(f.Notes) > 0 {
				t.Errorf("%s: got %v, %v", pin, f.Path, f.Notes)
			}
		})
	}
	d := newDeveloper(t, "/usr/bin", installed+"echo 19 > .nvmrc; echo 3.11 > .python-version")
	d.Without = []Language{Python}
	if f := d.find(); f.Path[0] != "/usr/bin" || len(f.Notes) != 1 || !strings.Contains(f.Notes[0], `.nvmrc asks for node "19"`) {
		t.Errorf("got %v, %v", f.Path, f.Notes)
	}
}

func TestSettingsCarryIndexesButNoLogin(t *testing.T) {
	d := newDeveloper(t, "", `printf 'registry=https://me:canary@npm.example/\n//npm.example/:_authToken=canary\n@a:registry=https://npm.example/canary0123456789abc/\n' > .npmrc
		mkdir -p .cargo .config/uv .m2
		printf '[source.crates-io]\nreplace-with="m"\n[source.m]\nregistry="sparse+https://me:canary@cargo.example/"\n[registries.own]\ntoken="canary"\n[env]\nA="canary"\n' > .cargo/config.toml
		printf 'index-url="https://canary@uv.example/a"\n[[index]]\nurl="https://canary@uv.example/b"\ndefault=true\n[pip]\nextra-index-url=["https://canary@uv.example/c"]\n' > .config/uv/uv.toml
		echo '<settings xmlns="urn:a"><servers><server><password>canary</password></server></servers><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>https://canary@maven.example/</url></mirror></mirrors></settings>' > .m2/settings.xml
		mkdir -p .config/go; echo 'GOPROXY=https://me:canary@go.example,direct' > .config/go/env
		printf -- '-----BEGIN CERTIFICATE-----\nb3du\n-----END CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----\ncanaryAA\n-----END PRIVATE KEY-----\n' > ca.pem`)
	t.Setenv("CARGO_HOME", "")
	t.Setenv("PIP_INDEX_URL", "https://canary@pip.example/simple?key=canary")
	t.Setenv("SSL_CERT_FILE", d.home+"/ca.pem")
	all := func(personal bool) (text string) {
		s := NewSettings("/h", "/h")
		s.AddNetwork("/h", personal)
		for _, m := range []map[string]string{s.Env, s.Files} {
			for name, value := range m {
				text += name + "=" + value + "\n"
			}
		}
		return text + strings.Join(s.Notes, "\n")
	}
	own, others := all(true), all(false)
	for _, want := range []string{
		"[source.crates-io]\nreplace-with = 'm'\n", "registry = 'sparse+https://cargo.example/'", "index-url = 'https://uv.example/a'",
		"url = 'https://uv.example/b'\ndefault = true", "[pip]\nextra-index-url = ['https://uv.example/c']",
		"<settings><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>https://maven.example/</url></mirror></mirrors></settings>",
		"\nregistry=https://npm.example/\n", "@a:registry=https://npm.example/\n", "index-url = https://pip.example/simple\n", "GOPROXY=https://go.example,direct\n", "\nb3du\n",
	} {
		if !strings.Contains(own, want) || strings.Contains(others, want) {
			t.Errorf("%q must reach this user's sandboxes, and only those", want)
		}
	}
	if strings.Contains(own, "canary") {
		t.Error("a login or a key reaches the sandbox")
	}
}
