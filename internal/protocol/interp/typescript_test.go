//go:build linux

package interp

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

// fromRig returns a path in the folder that rigs/drivers prints.
func fromRig(t *testing.T, name string) string {
	t.Helper()
	dir := os.Getenv("SABLE_TEST_DRIVERS")
	testenv.That(t, dir != "", "SABLE_TEST_DRIVERS, from rigs/drivers")
	return filepath.Join(dir, name)
}

// nodeRig has the rig's Node of that name, or the usual one, and the rig's package compiler under the name as.
func nodeRig(t *testing.T, node, compiler, as string) *rig {
	r := newRig(t, "javascript")
	r.language = "typescript"
	if node != "" {
		r.program = fromRig(t, "node_modules/"+node+"/bin/node")
	}
	if compiler != "" {
		r.must(os.Mkdir(r.work+"/node_modules", 0o755))
		r.must(os.Symlink(fromRig(t, "node_modules/"+compiler), r.work+"/node_modules/"+as))
	}
	return r
}

// eachCompiler runs test with each way to compile all of TypeScript.
func eachCompiler(t *testing.T, test func(*rig)) {
	testenv.Slow(t)
	for name, c := range map[string][3]string{
		"Node 22":                  {"node22"},
		"Node 26 and typescript 7": {"node26", "typescript", "typescript"},
		"typescript 5":             {"", "typescript5", "typescript"},
		"esbuild":                  {"", "esbuild", "esbuild"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(nodeRig(t, c[0], c[1], c[2]))
		})
	}
}

// moving has the syntax that moves lines when it is compiled. Its method fails on line 9.
const moving = `enum Colour { Red, Green }
interface Named {
  name: string
}

class Box<T> {
  constructor(private value: T) {}
  open(): number {
    return (this.value as any).x.y
  }
}
`

func TestTypeScriptCells(t *testing.T) {
	eachCompiler(t, func(r *rig) {
		r.write(r.work, "lib.ts", "export enum Size { Big = 7 }")
		r.start(Interpreter("typescript", r.lib)).check([]step{
			{code: moving + "const n: number = await Promise.resolve<number>(Colour.Green); n", main: "1"},
			{code: "new Box<number>(n).open()", error: "TypeError", traceback: "return (this.value as any).x.y"},
			{code: "enum Colour { Blue }\nObject.keys(Colour)", main: "[ '0', 'Blue' ]"},
			{code: "enum E {}\nMath.max(\n  1,\n  (null as any).x,\n  2)", error: "TypeError", traceback: "<cell 4>:4:"},
			{code: "type T = string"},
			{code: "{a: 1 as number, b: 2}", main: "{ a: 1, b: 2 }"},
			{code: "import {EOL, CpuInfo} from 'os'; import {Size} from './lib'; let cpu: CpuInfo"},
			{code: "EOL.length + Size.Big", main: "8"},
			{code: "let a: number = 1\nlet b: = 2", error: "SyntaxError", traceback: "let b: = 2"},
		}...)
	})
}

func TestTypeScriptScripts(t *testing.T) {
	eachCompiler(t, func(r *rig) {
		r.write(r.work, "lib.ts", "export interface Shape { n: number }\nexport const n: number = 2")
		r.write(r.work, "old.ts", "module.exports = 3 as number")
		got := r.run(Script("typescript", r.lib, r.write(r.work, "main.ts", "\ufeff"+strings.ReplaceAll(moving+
			"import {Shape, n} from './lib.js'\nconst s: Shape = {n: await n}; console.log(s, process.argv[2], process.execArgv, require.main === module)\nnew Box(1).open()",
			"\n", "\r\n")), true, []string{"arg"}))
		if got.stdout != "{ n: 2 } arg [] true\n" || got.errorName() != "TypeError" || got.status != "exit status 1" ||
			!strings.Contains(got.Error.Traceback, "main.ts:9:") || !strings.Contains(got.stderr, "main.ts:14:") || strings.Contains(got.stderr, "sable_") {
			r.Errorf("an ES module: %+v\n%+v", got, got.Error)
		}
		got = r.copied("main", "const n: number = require('./old'); console.log(n, require.main === module); import('./lib').then((m) => display(m.n))")
		if got.stdout != "3 true\n2\n" || got.stderr != "" {
			r.Errorf("a copy of a CommonJS module: %+v", got)
		}
		got = r.copied("main.ts", "console.log(1)\nlet b: = 2")
		if got.stdout != "" || got.errorName() != "SyntaxError" || !strings.Contains(got.stderr, "main.ts:2:") || got.status != "exit status 1" {
			r.Errorf("a syntax error: %+v", got)
		}
	})
}

func TestJavaScriptCellsTakeTypeScript(t *testing.T) {
	testenv.Slow(t)
	r := nodeRig(t, "node26", "", "")
	r.start(Interpreter("javascript", r.lib)).check([]step{
		{code: "const f = 1, T: number = 2"},
		{code: "f<T>(0)", main: "true"}, // two comparisons, and not a call
		{code: "const g = (x: string) => x\ng(null as any).length", error: "TypeError", traceback: "g(null as any).length"},
		{code: "g<string>('a')", error: "ReferenceError", traceback: "type argument"},
		{code: "let a: number\nlet 5", error: "SyntaxError", traceback: "let 5"},
		{code: "let c; let c", error: "SyntaxError", traceback: "already been declared"},
		{code: "enum E { A }", error: "NoTypeScriptError", traceback: "needs the npm package typescript to run enums"},
	}...)
}

func TestTypeScriptWithNoCompiler(t *testing.T) {
	r := nodeRig(t, "", "", "")
	// As before Node 22.13, and with no global package.
	r.env = append(r.env, "NODE_OPTIONS=--require="+r.write(r.home, "old.cjs", "delete require('module').stripTypeScriptTypes\n"+
		"const fs = require('fs'), {existsSync} = fs; fs.existsSync = (file) => !/(typescript|esbuild).package.json$/.test(file) && existsSync(file)"))
	if got := r.copied("main.ts", "1"); got.errorName() != "NoTypeScriptError" || !strings.Contains(got.stderr, "npm package typescript") || got.status != "exit status 1" {
		t.Errorf("%+v", got)
	}
	r.start(Interpreter("javascript", r.lib)).check(
		step{code: "const n: number = 1", error: "NoTypeScriptError", traceback: "const n: number = 1"},
		step{code: "const n = (1", error: "SyntaxError"})
}
