//go:build linux

package interp

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

func TestErrorsAreWholeOrMarked(t *testing.T) {
	testenv.Slow(t)
	for language, raise := range map[string]string{
		"python":     `raise type('E' * 300, (Exception,), {})('€\n' * COUNT)`,
		"javascript": `throw Object.assign(new Error('€\n'.repeat(COUNT)), {name: 'E'.repeat(300)})`,
	} {
		t.Run(language, func(t *testing.T) {
			s := newSession(t, language)
			code, want := strings.Replace(raise, "COUNT", "100000", 1), strings.Repeat("€\n", 100000)
			for kind, got := range map[string]*outcome{"cell": s.cell(code), "script": s.copied("main", code)} {
				if e := got.Error; len(e.Name) != 300 || e.Value != want || strings.Count(e.Traceback, "€") < 100000 || got.Truncated || got.ErrorTruncated {
					t.Errorf("a %s's error has %d, %d and %d bytes", kind, len(e.Name), len(e.Value), len(e.Traceback))
				}
			}
			got := s.cell(strings.Replace(raise, "COUNT", "2500000", 1))
			if e := got.Error; e == nil || !strings.Contains(e.Value, "characters cut") || len(e.Value) < 4<<20 || !got.ErrorTruncated || got.Truncated {
				t.Errorf("past the limit: error cut %v, results cut %v", got.ErrorTruncated, got.Truncated)
			}
		})
	}
}

func TestValuesAreWholeOrMarked(t *testing.T) {
	testenv.Slow(t)
	// A value that is whole must hold end. One with no end must be marked as cut.
	type sample struct{ code, end string }
	for language, samples := range map[string][]sample{
		"python": {
			{"'x' * 10**6 + 'END'", strings.Repeat("x", 1e6) + "END"},
			{"tuple(range(10**5))", "999, 1000, 1001, 1002"},
			{"list(range(10**5))", "99998, 99999]"},
			{"class R:\n  def __repr__(self): raise ValueError('y' * 999 + 'END')\nR()", "END"},
			{"for i in range(300): display(i)\n'END'", "END"},
			{"list(range(10**6)) * 2", ""},
			{"'\\0' * 4 * 10**6", ""},
		},
		"javascript": {
			{"'x'.repeat(1e6) + 'END'", strings.Repeat("x", 1e6) + "END"},
			{"[['x'.repeat(1e5) + 'END']]", "END"},
			{"Array.from({length: 5000}, (_, i) => i)", "4999"},
			{"new Map(Array.from({length: 500}, (_, i) => [i, new Set([i])]))", "499 => Set(1) { 499 }"},
			{"let o = 'END'; for (let i = 0; i < 30; i++) o = {o}; o", "END"},
			{"o = {f() {}, async *g() {}, k: class K {}, get x() { throw 1 }, p: new Promise(() => {})}; o.o = o", "Circular"},
			{"new Array(1e6).fill(0)", ""},
			{"o = 1; for (let i = 0; i < 60; i++) o = [o, o]; o", ""},
			{"({p: Promise.resolve([[[[[[[[1]]]]]]]])})", ""},
			{"Buffer.alloc(100)", ""},
		},
	} {
		t.Run(language, func(t *testing.T) {
			s := newSession(t, language)
			for _, sample := range samples {
				got := s.cell(sample.code)
				if text := got.main(); text == "" || !strings.Contains(text, sample.end) || got.Truncated != (sample.end == "") {
					t.Errorf("%s: truncated %v, %d bytes: %.200s %s", sample.code, got.Truncated, len(text), text, got.stderr)
				}
			}
		})
	}
}

func TestThrownValueIsWhole(t *testing.T) {
	got := newSession(t, "javascript").cell("throw {a: {b: {c: {d: Array.from({length: 200}, (_, i) => i)}}}}")
	if !strings.Contains(got.Error.Value, "199") || got.ErrorTruncated {
		t.Errorf("%+v", got.Error)
	}
}

func TestLostFormatsAreNamed(t *testing.T) {
	python, node := newSession(t, "python"), newSession(t, "javascript")
	if !python.cell("class A:\n  def _repr_html_(self): 1/0\nA()").Truncated || !node.cell("display({'a/b': 1n}, {raw: true})").Truncated {
		t.Error("a format that failed was dropped unseen")
	}
	if python.cell("class B:\n  def _repr_html_(self): raise NotImplementedError\nB()").Truncated {
		t.Error("a formatter that declines counts as a cut")
	}
	python.check(step{code: "import os\nif os.fork(): os.wait()\nelse: display('in a child')", stderr: "~'in a child'"})

	python.env = append(python.env, "E2B_SANDBOX=true", "SABLE_RESULTS=1")
	if got := python.copied("main.py", "display(list(range(10**5)), [object()])"); got.Truncated || got.Results[0].Data["application/json"] == nil {
		t.Errorf("E2B's JSON of a long list is missing, or truncated is %v", got.Truncated)
	}
}

func TestHalfAReportIsNoticed(t *testing.T) {
	if !decode(`{"type":"result","data":{"a":"x`).Unfinished() || decode(anError+"don").Unfinished() {
		t.Error("only a stream that ends within a report is unfinished")
	}
}

func TestPlainScriptReportsRichValues(t *testing.T) {
	for language, code := range map[string]string{
		"python":     "class H:\n  def __str__(self): return 'h'\n  def _repr_html_(self): return '<b>'\ndisplay('a', H())\nH()",
		"javascript": "display('a'); display({'text/plain': 'h', 'text/html': '<b>'}, {raw: true})",
	} {
		t.Run(language, func(t *testing.T) {
			got := newRig(t, language).copied("main", code)
			if got.stdout != "a\nh\n" || formats(t, got) != "text/html+text/plain" {
				t.Errorf("%+v", got)
			}
		})
	}
}

func TestPlainScriptReportsFigures(t *testing.T) {
	testenv.Slow(t)
	needModules(t, "matplotlib", "PIL")
	r := newRig(t, "python")
	got := r.copied("main.py", `import matplotlib.pyplot as plt, PIL.Image
plt.plot([1, 2]); plt.show(block=False); plt.savefig('before.png'); plt.show(); plt.savefig('after.png')
PIL.Image.new('L', (4, 4)).show()
plt.plot([3]) # never shown`)
	if shown := formats(t, got); shown != strings.TrimSpace(strings.Repeat("image/png+text/plain ", 3)) || got.stdout != "" {
		t.Errorf("it gave %q, and printed %q %q", shown, got.stdout, got.stderr)
	}
	before, err := os.ReadFile(filepath.Join(r.work, "before.png"))
	r.must(err)
	after, err := os.ReadFile(filepath.Join(r.work, "after.png"))
	r.must(err)
	if !bytes.Equal(before, after) {
		t.Error("savefig() after show() wrote another picture")
	}
}
