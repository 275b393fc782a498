//go:build linux

package interp

import "testing"

func TestNodeCells(t *testing.T) {
	s := newSession(t, "javascript")
	s.write(s.work, "node_modules/pkg/index.js", "exports.n = 2")
	s.write(s.work, "near.mjs", "export default 1; export const k = 3")
	s.check([]step{
		{code: "const n = await Promise.resolve(20)"},
		{code: "n + 1", main: "21"},
		{code: "const n = 1"},
		{code: "var n = n + 1; n", main: "2"},
		{code: "function n() { return 3 }\nn()", main: "3"},
		{code: "let n\nn"},
		{code: "class A { static k = 1 }\n[A.k]", main: "[ 1 ]"},
		{code: "class A { m() { return f() } }; const early = f(); function f() { return 1 }; early", main: "1"},
		{code: "const f = () => 2\nnew A().m()", main: "2"},
		{code: "const {a, b: [c = 4, ...d], ...e} = {a: 1, b: [], z: 2}, g = (1, 2)\n;[a, c, d, e, g] // last", main: "[ 1, 4, [], { z: 2 }, 2 ]"},
		{code: "for (var i = 0; i < 2; i++) { let inner; var deep = i }\nfor (var k of [5]) if (k) var q = 1; else var q = 2"},
		{code: "[i, deep, k, q, typeof inner];;", main: "[ 2, 1, 5, 1, 'undefined' ]"},
		{code: "const w=await(async()=>1)();await w+await(w)", main: "2"},
		{code: "for await (const v of [1]) console.log(v)", stdout: "1\n"},
		{code: "{a: 1, b: `\nconst x`}", main: `{ a: 1, b: '\nconst x' }`},
		{code: "#!/usr/bin/env node\n'use strict'; undeclared = 1", error: "ReferenceError"},
		{code: "(async () => { await null; console.log('ran'); return 5 })()", stdout: "ran\n", main: "5"},
		{code: "stored = new Promise(() => {})", main: "~<pending>"},
		{code: "require('pkg').n + +(require.main === module)", main: "3"},
		{code: "import one, {k as three} from './near.mjs'\nimport * as os from 'node:os'\nimport pkg from 'pkg'"},
		{code: "[one, three, os.EOL, pkg.n]", main: `[ 1, 3, '\n', 2 ]`},
		{code: "import {none} from 'os'", error: "SyntaxError", traceback: "'none'"},
		{code: "import 'none'", error: "Error", traceback: "Cannot find package"},
		{code: "require('none')", error: "Error", traceback: "require('none')"},
		{code: "async function later() { return (await import('./near.mjs')).k }\nlater()", main: "3"},
		{code: "export const ex = 1; export default function named() { return import.meta.url }; export {ex as y}; named()", main: "~file://"},
		{code: "function bad() {\n  return null.x\n}"},
		{code: "console.log('step 1'); bad()", stdout: "step 1\n", error: "TypeError", traceback: "return null.x"},
		{code: "const failed = bad()", error: "TypeError"},
		{code: "const failed = 1; failed", main: "1"},
		{code: "1\nlet 5", error: "SyntaxError", traceback: "let 5"},
		{code: "throw null", error: "Error"},
		{code: "void Promise.reject(new Error('stray'))", stderr: "~stray"},
		{code: "setTimeout(bad); await new Promise((r) => setTimeout(r, 20))", stderr: "~Uncaught TypeError"},
		{code: "({[require('util').inspect.custom]: bad})", main: "~inspect() threw TypeError"},
		{code: "'x'.repeat(2e7)", main: "~characters cut"},
		{code: "console.log('x'.repeat(3e5) + 'END')", stdout: "~xEND\n"},
		{code: "void require('child_process').execSync('test -S /dev/fd/3 || echo closed', {stdio: 'inherit'})", stdout: "closed\n"},
		{code: "process.exitCode = 4;", main: "4", status: "done 4"},
		{code: "const crypto = require('crypto'), JSON = 0, Buffer = 0, Promise = 0, Set = 0; crypto.randomInt(1)", main: "0"},
		{code: "process.exit(9)", status: "lost"},
	}...)
	_ = s.cmd.Wait()
	if s.cmd.ProcessState.ExitCode() != 9 {
		t.Errorf("process.exit(9) gave %v", s.cmd.ProcessState)
	}
}

func TestNodeConstants(t *testing.T) {
	s := newSession(t, "javascript")
	s.check(step{code: "const c = 1, {URL} = {URL: 1}; import os from 'os'\nc = 2", error: "TypeError", traceback: "c = 2"})
	for _, code := range []string{
		"c = 2", "c += 1", "c++", "--c", "c &&= 2", "[c] = [2]", "[...c] = []", "({c} = {c: 2})", "({c = 2} = {})", "({k: c} = {})",
		"for (c of [2]);", "for (c in {k: 1});", "c = await 2", "URL = 2", "({URL} = {})", "os = 2",
		"{ let c }\nc = 2", "{ function c() {} }\nc = 2", "(() => { (() => { var c })(); c = 2 })()", "function set() { c = 2 }\nset()",
	} {
		s.check(step{code: code, error: "TypeError", traceback: "Assignment to constant variable."})
	}
	for _, code := range []string{
		"c ||= 2", "({}).c = 2", "{ let c; c = 2 };", "for (let c = 0; c < 2; c++);", "for (let c of [1]) c++",
		"try { throw 1 } catch (c) { c = 2 }", "switch (1) { case 1: let c; c = 2 }", "(({c}) => c++)({c: 1})",
		"(function () { c = 2; { var c } })()", "(class { static { var c; c = 2 } })", "with ({c: 1}) c = 2",
	} {
		s.check(step{code: code, main: "~"})
	}
	s.check([]step{
		{code: "[c, URL]", main: "[ 1, 1 ]"},
		{code: "const c = 3; c", main: "3"},
		{code: "let c; let 5", error: "SyntaxError"},
		{code: "set()", error: "TypeError"},
		{code: "let c = 4; c++; c", main: "5"},
		{code: "set(); c", main: "2"},
	}...)
}

func TestNodeCellsWaitForTheirCallbacks(t *testing.T) {
	newSession(t, "javascript").check([]step{
		{code: "setTimeout(() => setTimeout(console.log, 20, 'second'), 20)", stdout: "second\n", main: "[Timeout]"},
		{code: "require('fs').readFile('/dev/null', () => console.log('read'))", stdout: "read\n"},
		{code: "require('child_process').exec('sleep .05; echo child', (_, out) => console.log(out.trim()))", stdout: "child\n", main: "[ChildProcess]"},
		{code: "const http = require('http'), server = http.createServer((_, reply) => setTimeout(() => reply.end('served'), 20).unref())\n" +
			"server.listen(0, '127.0.0.1')", main: "[Server]"},
		{code: "void http.get(`http://127.0.0.1:${server.address().port}`, (reply) => reply.on('data', (text) => console.log(`${text}`)))", stdout: "served\n"},
		{code: "void setTimeout(() => { console.log('go'); setInterval(console.log, 500, 'still') }, 5)", stdout: "~go\n", error: "Interrupted", status: "done 130"},
		{code: "let ticks = 0; void setInterval(() => ticks++, 100)"}, // ends though its work does not
		{code: "ticks > 0", main: "true"},
	}...)
}

func TestNodeCellsMayNameAVariableLikeAGlobalClass(t *testing.T) {
	s := newSession(t, "javascript")
	s.write(s.work, "node_modules/pkg/index.js", "exports.host = () => new URL('http://a.test').host; exports.event = () => new Event('e').type")
	s.check([]step{
		{code: "function before() { return 1 }; const URL = 'data:,text'; function get() { return fetch(URL) }; (await get()).text()", main: "'text'"},
		{code: "[require('pkg').host(), {URL}, {URL: 1}.URL, {[URL]: 2}, (({URL = 3}) => URL)({})]", main: "[ 'a.test', { URL: 'data:,text' }, 1, { 'data:,text': 2 }, 3 ]"},
		{code: "class Event { Event = 1; static make() { return new Event() } }; [Event.make(), require('pkg').event()]", main: "[ Event { Event: 1 }, 'e' ]"},
		{code: "const {URL} = require('url'); new URL('http://b.test').host", main: "'b.test'"},
		{code: "function URL() { return 4 }\nURL()", main: "4"},
		{code: "import {URL} from 'url'; URL === globalThis.URL", main: "true"},
	}...)
}

func TestNodeValues(t *testing.T) {
	newSession(t, "javascript").checkFormats([][2]string{
		{"display(1); display({'text/html': Buffer.from('<b>'), 'a/b': 1n}, {raw: true})", "text/plain text/html"},
		{"({[Symbol.for('Jupyter.display')]: () => ({'text/html': '<b>'})})", "text/html+text/plain"},
		{"({[Symbol.for('Jupyter.display')]: () => null.x})", "text/plain"},
	})
}

func TestNodeInterrupts(t *testing.T) {
	s := newSession(t, "javascript")
	s.check(step{code: "let x = 1; const go = () => console.log('go'), sleep = require('timers/promises').setTimeout"})
	for _, code := range []string{
		"go(); for (;;);",
		"for (;;) go()",
		"go(); await new Promise(() => {})",
		"await sleep(1); go(); for (;;);",
		"go(); for (;;) await null",
		"go(); for (;;) { await require('fs').promises.stat('.'); x = 1 }",
		"async function main() { go(); for (;;) { await sleep(1); console.log('still') } }; await main()",
		"await new Promise(() => setInterval(() => { go(); for (;;); }))",
		"await new Promise(() => setImmediate(() => { go(); for (;;); }))",
		"await new Promise(() => require('fs').stat('.', () => { go(); for (;;); }))",
		"go(); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)",
		"go(); /(a+)+$/.test('a'.repeat(50) + 'b')",
		"try { require('child_process').execSync('echo go; sleep 500; :', {stdio: 'inherit'}) } catch {}; x = 2",
		"({[require('util').inspect.custom]() { go(); for (;;); }})",
		"process.removeAllListeners('SIGINT'); go(); for (;;);",
	} {
		s.check(step{code: code, stdout: "~go\n", error: "Interrupted", status: "done 130"},
			step{code: "await sleep(5); console.log(x)", stdout: "1\n"})
	}
	s.check(step{code: "process.exit(0)", status: "lost"})
}

func TestNodeInterruptsWithoutWatchdog(t *testing.T) {
	r := newRig(t, "javascript")
	r.write(r.lib, "sable_watchdog.cjs", "throw new Error('no inspector')")
	s := r.start(Interpreter("javascript", r.lib))
	s.check(step{code: "let x = 1"})
	for _, code := range []string{"console.log('go'); for (;;);", "console.log('go'); await new Promise(() => {})"} {
		s.check(step{code: code, stdout: "go\n", error: "Interrupted", status: "done 130"}, step{code: "x", main: "1"})
	}
}

func TestNodeEndsIfTheCodeClosesItsSocket(t *testing.T) {
	s := newSession(t, "javascript")
	s.check(step{code: "require('fs').closeSync(3)", status: "lost"})
	if err := s.cmd.Wait(); err != nil {
		t.Error(err)
	}
}
