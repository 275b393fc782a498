//go:build unix

package conformance

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/protocol"
)

var scriptCases = group{
	"one_shot": func(c *check) {
		r, err := sable.Run(c.Context(), c.backend(sable.Spec{}), c.spec(sable.Spec{}), sable.Code{Source: "print(2 + 2)"})
		c.must(err)
		outcome{r, c}.prints("4\n").changed()
		if r.ID == "" || r.SandboxID == "" || r.Usage.WallMS <= 0 || r.Isolation.Backend == "" || r.Isolation.Image == "" || r.Hint != "" {
			c.Errorf("the result is %s", show(r))
		}
		for _, list := range []string{"limits_hit", "results", "truncated", "files", "network"} {
			c.contains("the result", show(r), `"`+list+`":[]`)
		}
	},
	"main_arguments_stdin_and_exit": func(c *check) {
		b := c.used().needs("node")
		for language, source := range map[sable.Language]string{
			sable.Python:     "import sys; print(__name__, *sys.argv[1:], input()); sys.exit(3)",
			sable.JavaScript: "console.log(require.main === module && '__main__', ...process.argv.slice(2), fs.readFileSync(0, 'utf8').trim()); process.exit(3)",
			sable.Bash:       `read line; echo __main__ "$@" "$line"; exit 3`,
		} {
			if language == sable.JavaScript {
				source = "const fs = require('fs'); " + source
			}
			r := b.script(sable.Code{Source: source, Language: language, Args: []string{"-x", "b c"}, Options: sable.Options{Stdin: strings.NewReader("in\n")}})
			c.equal(string(language), r.ended(sable.StatusError, 3).Stdout, "__main__ -x b c in\n")
		}
	},
	"output_and_an_error": func(c *check) {
		r := c.used().python("print(\"step 1\")\n1/0").raised("ZeroDivisionError")
		c.equal("stdout", r.Stdout, "step 1\n")
		c.contains("the traceback", r.Error.Traceback, "line 2")
		c.contains("the traceback", r.Error.Traceback, "1/0")
		c.equal("frames", strings.Count(r.Error.Traceback, `File "`), 1)
		c.equal("stderr", r.Stderr, r.Error.Traceback)
	},
	"javascript_error": func(c *check) {
		r := c.used().needs("node").script(sable.Code{Source: "null.x", Language: sable.JavaScript}).raised("TypeError")
		c.contains("stderr", r.Stderr, "TypeError")
	},
	"quoting": func(c *check) {
		b := c.used()
		b.exec("printf", "[%s]", "a b", "it's", "$HOME", "", "\xff").prints("[a b][it's][$HOME][][\uFFFD]")
		b.python(`print("it's", '"q"', '''\\$x''')`).prints("it's \"q\" \\$x\n")
	},
	"large_code": func(c *check) {
		b, literal := c.used(), strings.Repeat("x", 1<<20)
		b.python("print(len('" + literal + "'))").prints("1048576\n")
		b.bash("x='" + literal + "'; echo ${#x}").prints("1048576\n")
		if _, err := b.RunScript(c.Context(), sable.Code{Source: strings.Repeat("#", protocol.MaxCodeSize+1)}); !errors.Is(err, sable.ErrInvalid) {
			c.Errorf("code past the stated size: %v", err)
		}
	},
	"files_as_saved": func(c *check) {
		files := map[string]string{
			"bom.py":    "\xef\xbb\xbfprint('é')",
			"crlf.py":   "if True:\r\n    print('é')\r\n",
			"latin1.py": "# coding: latin-1\nprint('\xe9')\n",
			"UPPER.PY":  "print('é')",
			"a b.SH":    "echo é",
		}
		dir, b := c.folder(files), c.used()
		for name := range files {
			b.script(sable.Code{File: filepath.Join(dir, name)}).prints("é\n")
		}
	},
	"in_a_workspace_imports_its_neighbours": func(c *check) {
		dir := c.folder(map[string]string{"app/main.py": "import near; print(near.x)", "app/near.py": "x = 5"})
		c.open(sable.Spec{Workspace: dir}).script(sable.Code{File: filepath.Join(dir, "app/main.py")}).prints("5\n").changed()
	},
	"start_errors_are_errors": func(c *check) {
		b := c.used()
		for want, code := range map[string]sable.Code{
			"nowhere": {Options: sable.Options{Dir: "nowhere"}},
			"python3": {Options: sable.Options{Env: map[string]string{"PATH": "/nowhere"}}},
			"gone.py": {File: filepath.Join(c.TempDir(), "gone.py")},
		} {
			if _, err := b.RunScript(c.Context(), code); !errors.Is(err, sable.ErrInvalid) || !strings.Contains(err.Error(), want) {
				c.Errorf("got %v, want an error that names %s", err, want)
			}
		}
		b.python("print(1)").prints("1\n")
	},
}
