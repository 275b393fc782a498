package packages

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sable/sable/internal/base/errdefs"
)

func wantsOf(t *testing.T, s Set) []Want {
	t.Helper()
	wants, err := s.Wants()
	if err != nil {
		t.Fatal(err)
	}
	return wants
}

func wantInvalid(t *testing.T, what any, err error, words string) {
	t.Helper()
	if !errors.Is(err, errdefs.ErrInvalid) || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "canary") {
		t.Errorf("%q: got %v, want %q and no canary", what, err, words)
	}
}

// folder makes files, and links for contents that start with "->".
func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		file := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(file), 0o755)
		if target, link := strings.CutPrefix(content, "->"); link {
			err = errors.Join(err, os.Symlink(target, file))
		} else {
			err = errors.Join(err, os.WriteFile(file, []byte(content), 0o644))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestSpellingAndOrderDoNotMatter(t *testing.T) {
	for line, want := range map[string]string{
		"Scikit_Learn":                                                    "scikit-learn",
		" zope.interface  >= 5 , < 7 # why":                               "zope-interface<7,>=5",
		"httpx[socks, http2] (==0.28.*)":                                  "httpx[http2,socks]==0.28.*",
		"torch==2.1.0+cpu":                                                "torch==2.1.0+cpu",
		`a;python_version < "3.12"`:                                       `a ; python_version < "3.12"`,
		"a @ https://files.test/a.whl#x=1":                                "a @ https://files.test/a.whl#x=1",
		"git+https://git.test/a.git@v1":                                   "git+https://git.test/a.git@v1",
		"a==1 \\\r\n  --hash=sha256:bb \\\n  --hash sha256:aa\n  # via b": "a==1 --hash=sha256:aa --hash=sha256:bb",
	} {
		got := wantsOf(t, Set{Pip: []string{line}})
		if !reflect.DeepEqual(got[0].Requirements, []string{want}) {
			t.Errorf("%q: got %q, want %q", line, got[0].Requirements, want)
		}
		// A refresh starts from the normal form.
		if again := wantsOf(t, Set{Pip: []string{want}}); !reflect.DeepEqual(again, got) {
			t.Errorf("%q became %q", want, again)
		}
	}
	one := wantsOf(t, Set{Pip: []string{"b", "A", "a"}, NPM: []string{"z@^1.2 || 2", "@s/y", "x@npm:z@1"}})
	other := wantsOf(t, Set{Pip: []string{"a\nb\n"}, NPM: []string{"x@npm:z@1", "@s/y", "z@^1.2 || 2"}})
	if len(one) != 2 || !reflect.DeepEqual(one, other) {
		t.Errorf("got %q and %q", one, other)
	}
}

func TestEveryPartOfAKeyCounts(t *testing.T) {
	a := []string{"a"}
	seen := map[string]bool{}
	for _, key := range []Key{
		{}, {Image: "a"}, {Python: "a"}, {Aside: true},
		{Want: Want{Kind: NPM}}, {Want: Want{Requirements: a}}, {Want: Want{Options: a}}, {Want: Want{Constraints: a}},
	} {
		seen[key.ID("")], seen[key.ID("a")] = true, true
	}
	if len(seen) != 16 {
		t.Errorf("16 layers have %d IDs", len(seen))
	}
}

func TestBadRequirements(t *testing.T) {
	for line, words := range map[string]string{
		"": "empty", "a b": "not a requirement", "a,b": "not a requirement", "a=1": "not a requirement", "a\x1b[2J": `a\x1b[2J`,
		".": "local files", "./a": "local files", "dist/a.whl": "local files", "a @ file:///a": "local files",
		"-e .": "editable", "-i /simple": "local files", "-": "option", "-r other.txt": "option", "--target /x": "option",
		"a --config-settings x=1": "option", "-i https://me:canary@index.test": "login", "a @ https://canary@files.test/a.whl": "login",
	} {
		_, err := Set{Pip: []string{line}}.Wants()
		wantInvalid(t, line, err, words)
	}
	for _, spec := range []string{"", "a b", "--global", "./a", "user/repo", "a@file:../a", "https://canary@files.test/a.tgz", "a@git+ssh://x"} {
		_, err := Set{NPM: []string{spec}}.Wants()
		wantInvalid(t, spec, err, "not a package of an npm registry")
	}
}

func TestRequirementsFiles(t *testing.T) {
	dir := folder(t, map[string]string{
		"req/dev.txt": "\ufeff--pre\r\n-r ../base.txt\r\n--constraint=pins.txt # shared\r\n--no-binary :all:\r\nb", "req/pins.txt": "c<2",
		"base.txt": "\xff\xfea\x00\n\x00", "empty.txt": "# nothing yet\n",
	})
	set, err := Set{Pip: []string{"z"}}.WithFiles([]string{dir + "/req/dev.txt"}, []string{dir})
	want := []Want{{Kind: Pip, Requirements: []string{"a", "b", "z"}, Options: []string{"--pre", "--no-binary=:all:"}, Constraints: []string{"c<2"}}}
	if got := wantsOf(t, set); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	if set, err := (Set{}).WithFiles([]string{dir + "/empty.txt"}, nil); err != nil || wantsOf(t, set) != nil {
		t.Errorf("an empty file gave %v, %v", set, err)
	}
}

func TestAFileThatCodeCouldHaveWrittenLeadsNowhereElse(t *testing.T) {
	dir := folder(t, map[string]string{
		"outside.txt": "canary", "mine.txt": "->work/link.txt", "work/link.txt": "->../outside.txt", "work/include.txt": "-r ../outside.txt",
		"work/.env": "KEY=canary", "work/hidden.txt": "a\n-r .env", "work/loop.txt": "-r loop.txt", "work/folder/a": "",
	})
	for file, words := range map[string]string{
		"mine.txt": "leads out of", "work/link.txt": "leads out of", "work/include.txt": "leads out of", "work/hidden.txt": `line 1 of "` + dir + "/work/.env",
		"work/loop.txt": "include each other", "work/folder": "not a regular file", "work/absent.txt": "no such file",
	} {
		_, err := Set{}.WithFiles([]string{filepath.Join(dir, file)}, []string{"", dir + "/work"})
		wantInvalid(t, file, err, words)
	}
	_, err := Set{ScriptDeps: true}.WithScript(Script{File: dir + "/work/link.txt"}, []string{dir + "/work"})
	wantInvalid(t, "a script", err, "leads out of")
	if set, err := (Set{}).WithFiles([]string{dir + "/work/link.txt", dir + "/work/include.txt"}, nil); err != nil || len(set.Pip) != 2 {
		t.Errorf("with nothing mounted: %v, %v", set, err)
	}
}

func block(lines ...string) string {
	return "# /// script\n# " + strings.Join(lines, "\n# ") + "\n# ///\n"
}

func TestInlineMetadata(t *testing.T) {
	simple := block(`dependencies = ["a"]`)
	for source, want := range map[string][]string{
		"#!/usr/bin/env python\n" + block(`requires-python = ">=3.9"`, "dependencies = [", `  "A>=1", # why`, "  'b[x]',", "]", "[tool.x]") + "print()": {"a>=1", "b[x]"},
		"\ufeff" + strings.ReplaceAll(simple, "\n", "\r\n"):       {"a"},
		strings.TrimSpace(simple):                                 {"a"},
		simple + "# more\n":                                       {"a"},
		block(`note = """`, "///", `"""`, `dependencies = ["a"]`): {"a"},
		"# /// script\n# dependencies = ['a']\nprint()\n# ///\n":  nil,
		strings.Replace(simple, "script", "other", 1):             nil,
		"print(1)": nil,
	} {
		got, err := Set{ScriptDeps: true}.WithScript(Script{Source: source}, nil)
		if err != nil || !reflect.DeepEqual(wantsOf(t, got), wantsOf(t, Set{Pip: want})) || got.Scripted(Pip) != (want != nil) {
			t.Errorf("%q: got %q, %v", source, got.Pip, err)
		}
	}
	for set, script := range map[*Set]Script{{}: {Source: simple}, {ScriptDeps: true}: {Source: simple, Language: "bash"}} {
		if got, err := set.WithScript(script, nil); err != nil || got.Pip != nil {
			t.Errorf("%v with %v: got %q, %v", script, set, got.Pip, err)
		}
	}
	for source, words := range map[string]string{
		simple + "\n" + simple: "keep one", block("dependencies = 'a'"): "TOML", block("dependencies = ["): "TOML",
		block(`dependencies = ["a @ https://files.test/a.whl"]`): "not a package of the index",
		block(`dependencies = ["--index-url=https://x.test"]`):   "not a package of the index",
		block(`dependencies = ["a\n--pre"]`):                     "not a package of the index",
		block(`dependencies = ["a ; x --pre"]`):                  "not a package of the index",
		block(`dependencies = [""]`):                             "not a package of the index",
	} {
		_, err := Set{ScriptDeps: true}.WithScript(Script{Source: source}, nil)
		wantInvalid(t, source, err, words)
	}
}

func TestATranscriptIsInertAndBounded(t *testing.T) {
	var progress strings.Builder
	said := NewTranscript(&progress)
	_, _ = said.Stdout().Write([]byte("\x1b[2Jone\n\ntw"))
	_, _ = said.Stdout().Write([]byte("o\n" + strings.Repeat(strings.Repeat("x", 2000)+"\n", maxProgress)))
	_, _ = said.Stderr().Write([]byte(strings.Repeat("noise\n", 5000) + "the \x07cause"))
	if got := progress.String(); !strings.HasPrefix(got, "  \\x1b[2Jone\n  two\n") || len(got) > maxProgress*(maxLine+5) {
		t.Errorf("the progress is %d bytes: %.50q", len(got), got)
	}
	if got := said.Failure(); !strings.HasSuffix(got, "noise\nthe \\acause") || len(got) > maxFailure {
		t.Errorf("the failure is %q", got)
	}
}
