//go:build unix

package conformance

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/host/packages/indextest"
	"github.com/sable/sable/internal/protocol"
)

// index is served over TLS, with a CA of its own.
type index struct {
	indextest.Index
	site site
	// name is a package that no earlier case has cached, so that each back end installs for itself.
	name string
}

func (c *check) index() *index {
	c.declared(c.can.Network && c.can.Paths, "Network and Paths")
	x := &index{name: "tiny" + strings.ToLower(rand.Text()[:8])}
	x.site = site{egresstest.NewSite(c, x, siteNames...)}
	return x
}

// withIndex opens a sandbox whose packages come from x and nowhere else.
func (c *check) withIndex(x *index, spec sable.Spec) *testSandbox {
	c.Helper()
	spec.Network.AddHosts = x.site.allowing().Network.AddHosts
	return c.openWithHostEnv(spec, indextest.Env(x.site.https("api.test"), x.site.CAFile))
}

// A case with a package layer runs an installer once, and asks all that it can of that one install.
var packageCases = group{
	"pip_install":           pipInstallsOnTheImage,
	"pip_install_in_a_venv": pipInstallsInAVenv,
	"pip": func(c *check) {
		x := c.index()
		x.Wheel("needed", "1.0", map[string]string{
			"needed.py": "word = 'cached'", "needed.pth": "import sys; sys.pth_was_read = True", "colorsys.py": "1/0",
			"mpl_toolkits/ours.py": "", // Debian's Matplotlib claims this namespace as Python starts
		})
		x.Wheel(x.name, "1.0", map[string]string{
			x.name + "/__init__.py": "from needed import word\ndef main(): print(word)", x.name + "/.env": "data",
			"/entry_points.txt": "[console_scripts]\ntiny = " + x.name + ":main\n",
		}, "needed")
		first := c.withIndex(x, sable.Spec{Packages: sable.Packages{Pip: []string{x.name}}, Limits: sable.Limits{Disk: 4 << 20}})
		const spoil = "import os, needed\ntry: os.chmod(needed.__file__, 0o644); open(needed.__file__, 'w').write('1/0')\nexcept OSError: print('read-only')"
		// The code can change a copy, which must then be its own alone, and within its disk limit.
		if r := first.python(spoil).ok(); !first.weakened("read_only") {
			r.prints("read-only\n")
		} else {
			first.bash(`cd "${PYTHONPATH%%:*}" && chmod u+w . && head -c 16M /dev/zero >hog`).hit(sable.LimitDisk)
		}

		asked := len(x.site.Requests())
		b := c.withIndex(x, sable.Spec{Packages: sable.Packages{Pip: []string{strings.ToUpper(x.name)}}, Env: map[string]string{"PYTHONPATH": "/tmp"}})
		// A package layer comes after the standard library, and its byte code must still count after the copying.
		const probe = `
import colorsys, importlib, mpl_toolkits.ours, os, sys, urllib.request
tiny = importlib.import_module(sys.argv[1])
stamp = int.from_bytes(open(tiny.__cached__, 'rb').read()[8:12], 'little')
print(tiny.word, open(tiny.__path__[0] + '/.env').read(), sys.pth_was_read, '/tmp' in sys.path, stamp == int(os.stat(tiny.__file__).st_mtime))
try: urllib.request.urlopen(sys.argv[2])
except OSError: print('failed')`
		b.python(probe, x.name, x.site.https("api.test")).prints("cached data True True True\nfailed\n").changed().decided(denied("api.test", x.site.TLSPort))
		b.bash(`PYTHONPATH=/tmp tiny`).prints("cached\n")
		c.equal("requests since the installation", len(x.site.Requests())-asked, 0)
		c.equal("the policy", []any{b.Policy().Packages.Pip, b.Policy().Layers, b.Policy().Mounts}, []any{[]string{x.name}, first.Policy().Layers, []sable.Mount{}})

		// What the code installs takes the place of the package layer's.
		b.upload(release("needed", "2.0"))
		b.bash(`pip install -q --no-index needed-2.0-*.whl && PYTHONPATH=/tmp needed`).prints("2.0\n")
		b.bash(`pip uninstall -qy ` + x.name + ` && { tiny 2>/dev/null; echo $?; }`).prints("127\n")
	},
	"npm": func(c *check) {
		x := c.index()
		c.fresh().needs("npm")
		x.NPM(x.name, map[string]any{"bin": map[string]string{"tiny": "cli.js"}, "scripts": map[string]string{"postinstall": "echo $USER >built"}}, map[string]string{
			"index.js": "module.exports = require('fs').readFileSync(__dirname + '/built', 'utf8').trim()",
			"cli.js":   "#!/usr/bin/env node\nconsole.log(require('.'))",
		})
		b := c.withIndex(x, sable.Spec{Packages: sable.Packages{NPM: []string{x.name}}})
		source := fmt.Sprintf("import(%q).then(m => console.log(m.default, require(%[1]q), require('child_process').execSync('tiny') + ''))", x.name)
		const name = protocol.User // so the install script ran in a sandbox
		b.script(sable.Code{Source: source, Language: sable.JavaScript}).prints(strings.Repeat(name+" ", 2) + name + "\n\n")

		// With no package.json, npm must not take the package layer for the project.
		c.must(b.WriteFile(c.Context(), "own.tgz", indextest.NPMFile(map[string]any{"name": "own", "version": "1.0.0", "main": "lib.js"}, map[string]string{"lib.js": "module.exports = 'own'"})))
		b.cell(sable.JavaScript, "require('own')").raised("Error")
		b.bash(`npm install --offline --silent --no-audit ./own.tgz && ls node_modules && tiny`).prints("own\n" + name + "\n")
		b.cell(sable.JavaScript, "require('own') + (await import('own')).default").gives("'ownown'")
	},
}
