//go:build unix

package conformance

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/packages/indextest"
	"github.com/sable/sable/internal/testing/testenv"
)

// release is a wheel whose module and command give its version. It adds to the namespace package shared.
func release(name, version string) (file string, data []byte) {
	return indextest.WheelFile(name, version, map[string]string{
		name + "/__init__.py":             "version = '" + version + "'\ndef main(): print(version)",
		"shared/" + name + "/__init__.py": "",
		"/entry_points.txt":               "[console_scripts]\n" + name + " = " + name + ":main\n",
	})
}

func (b *testSandbox) upload(file string, data []byte) {
	b.c.Helper()
	b.c.must(b.WriteFile(b.c.Context(), file, data))
}

// uploadProject writes a project named mine, which is its own build back end.
func (b *testSandbox) uploadProject() {
	b.c.Helper()
	file, data := indextest.WheelFile("mine", "1.0", nil)
	b.upload("project/empty.whl", data)
	b.upload("project/src/mine.py", []byte("version = 'editable'"))
	b.upload("project/pyproject.toml", []byte("[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"))
	b.upload("project/backend.py", []byte(`import os, shutil, zipfile
def build_editable(folder, *_, **__):
    with zipfile.ZipFile(shutil.copy("empty.whl", folder + "/`+file+`"), "a") as z: z.writestr("mine.pth", os.path.abspath("src"))
    return "`+file+`"
build_wheel = build_editable`))
}

func pipInstallsOnTheImage(c *check) {
	b := c.open(sable.Spec{}).needsModules("pip")
	b.upload(release("tiny", "1.0"))
	b.upload(release("tiny", "2.0"))
	b.upload(indextest.WheelFile("newer", "1.0", map[string]string{"newer.py": "def main(): print('ours')", "/entry_points.txt": "[console_scripts]\ntac = newer:main\n"}))
	b.cell(sable.Python, "import tiny").raised("ModuleNotFoundError")
	// A package's command comes before the image's of that name.
	b.bash(`pip install -q --no-index -f . tiny newer && tiny && tac </dev/null && python3 -m pip install -q --no-index -f . tiny==1.0 && tiny`).prints("2.0\nours\n1.0\n")
	b.cell(sable.Python, "import tiny; tiny.version").gives("'1.0'")
}

func pipInstallsInAVenv(c *check) {
	c.declared(c.can.HostImage, "HostImage")
	testenv.PythonModules(c, "pip", "venv")
	venv := filepath.Join(c.folder(nil), "venv")
	c.must(exec.Command("/usr/bin/python3", "-m", "venv", "--without-pip", venv).Run())
	install := []string{"-m", "pip", "--isolated", "--python", venv + "/bin/python", "install", "--no-index"}
	for _, name := range []string{"tiny", "gone", "kept"} {
		file, data := release(name, "1.0")
		install = append(install, filepath.Join(c.folder(map[string]string{file: string(data)}), file))
	}
	if out, err := exec.Command("/usr/bin/python3", install...).CombinedOutput(); err != nil {
		c.Fatalf("%v: %s", err, out)
	}

	b := c.open(sable.Spec{Image: "host", Python: venv + "/bin/python"})
	b.upload(release("tiny", "2.0"))
	b.upload(release("tiny", "3.0"))
	b.upload(release("added", "1.0"))
	b.uploadProject()
	b.cell(sable.Python, "import shared.kept, sys; sys.prefix").gives("'" + venv + "'")
	b.bash(`export PIP_NO_INDEX=1 PIP_FIND_LINKS=$PWD
		pip install -q --upgrade tiny added -e project && tiny &&
		python -m pip install -q tiny==2.0 && PYTHONPATH=/tmp tiny && PYTHONPATH=/tmp added && PYTHONPATH=/tmp kept &&
		pip uninstall -qy gone && { gone 2>/dev/null; [ $? = 127 ]; } &&
		pip list --format=freeze | grep -v ^pip=`).prints("3.0\n2.0\n1.0\n1.0\nadded==1.0\nkept==1.0\nmine==1.0\ntiny==2.0\n")
	const imports = `
import importlib.metadata, importlib.util, mine, tiny, shared.added, shared.kept
print(tiny.version, importlib.metadata.version('tiny'), mine.version, importlib.util.find_spec('gone'), importlib.util.find_spec('shared.gone'))`
	const found = "2.0 2.0 editable None None\n"
	b.cell(sable.Python, imports).prints(found)
	b.bash(`PYTHONPATH=/tmp python -c "$1" && "$VIRTUAL_ENV/bin/python" -c "$1"`, imports).prints(found + found)

	b.python("import os, sysconfig; print({'gone', 'kept', 'tiny'} & set(os.listdir(sysconfig.get_path('scripts'))))").prints("{'kept'}\n")

	// The host's environment is as it was.
	out, err := exec.Command(venv+"/bin/python", "-c", "import gone, tiny; print(tiny.version)").CombinedOutput()
	c.equal("the host's version", []any{string(out), err}, []any{"1.0\n", nil})
	_, err = os.Stat(venv + "/bin/added")
	c.equal("whether the host lacks the new command", os.IsNotExist(err), true)
}
