package native_test

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
)

// Each hint is provoked with the real program. Where a machine lacks that, the hint for a missing command is as true.
func TestHints(t *testing.T) {
	work, data := t.TempDir(), t.TempDir()
	box := open(t, sable.Spec{Workspace: work, Mounts: []sable.Mount{{Host: data, Guest: "/data"}}})
	for line, want := range map[string]string{
		"sudo -n id":                                "cannot become root",
		"apt-get install -y sable-none":             "system packages",
		"sable-none":                                "not on PATH",
		"sh -c sable-none 2>&1":                     "not on PATH",
		"python3 -c 'import sable_none'":            "Packages.Pip or Network.AllowHosts @pypi",
		"python3 -c 'import json.none'":             "",
		"touch /usr/bin/x":                          "beneath ~/.local",
		"touch /etc/x":                              "ask the operator for WritableRoot",
		"touch /tmp/x; chown 1 /tmp/x":              "ask the operator for WritableRoot",
		"chown 1 .":                                 "",
		"touch /data/x":                             "/data, which is mounted read-only",
		"cat .env":                                  "hidden from the sandbox",
		"python3 -c 'open(\"a/prod.env\")'":         "hidden from the sandbox",
		"cat /tmp/.env missing.txt":                 "",
		"bash <(printf 'cd .\\r\\n\\r\\n')":         "CRLF",
		`bash <(printf 'set -e\r\nif a; then\r\n')`: "CRLF",
		"python3 -c 'input()'":                      "nobody can type",
		"echo >/dev/tcp/localhost/9":                "not the user's machine",
		"echo 'x: command not found'":               "",
		"echo 'if e == errno.ENOSPC'; false":        "",
		"echo 'user 7: not found' >&2; exit 1":      "",
	} {
		r, err := box.RunScript(t.Context(), sable.Code{Source: line, Language: sable.Bash})
		must(t, err)
		if !strings.Contains(r.Hint, want) || want == "" && r.Hint != "" {
			t.Errorf("%s: the hint is %q, want %q; it printed %s", line, r.Hint, want, r.Stderr)
		}
	}
	if _, err := box.ReadFile(t.Context(), ".env"); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "hidden from the sandbox") {
		t.Errorf("reading a hidden file: %v", err)
	}
	r, err := box.RunCell(t.Context(), sable.Code{Source: "sleep 60", Language: sable.Bash, Interpreter: "a", Options: sable.Options{Timeout: 50 * time.Millisecond}})
	must(t, err)
	for _, want := range []string{"up to 10m", "longer Limits.Timeout", "in the background"} {
		if !strings.Contains(r.Hint, want) {
			t.Errorf("after a timeout the hint is %q, want %q", r.Hint, want)
		}
	}
}

func TestScriptsAsSaved(t *testing.T) {
	inside, outside := t.TempDir(), t.TempDir()
	box := open(t, sable.Spec{Workspace: inside})
	utf16 := func(ascii string) string { return "\xff\xfe" + strings.Join(strings.Split(ascii, ""), "\x00") + "\x00" }
	for _, try := range []struct{ dir, name, text, refusal string }{
		{outside, "crlf.sh", "cd .\r\necho 1\r\n", "CRLF"},
		{inside, "mixed.sh", "#!/bin/bash\necho 1\r\n", "CRLF"},
		{inside, "cr.sh", "# a\recho 1", "line ends"},
		{inside, "data.sh", "tr -d '\\r' <<E\n1\r\nE\n", ""},
		{outside, "marked.sh", "\ufeffecho 1\n", ""},
		{inside, "marked.sh", "\ufeffecho 1\n", "byte order mark"},
		{inside, "marked.py", "\ufeffprint(1)\r\n", ""},
		{outside, "wide.py", utf16("print(1)\r\n"), ""},
		{inside, "wide.py", utf16("print(1)\r\n"), "UTF-16"},
		{outside, "latin.py", "# coding: latin-1\nprint(len('\xe9'))\n", ""},
	} {
		must(t, os.WriteFile(try.dir+"/"+try.name, []byte(try.text), 0o644))
		r, err := box.RunScript(t.Context(), sable.Code{File: try.dir + "/" + try.name})
		if try.refusal == "" && (err != nil || r.Stdout+r.Stderr != "1\n") || try.refusal != "" && (!errors.Is(err, sable.ErrInvalid) || !strings.Contains(err.Error(), try.refusal)) {
			t.Errorf("%s, in place %v: got %+v, %v", try.name, try.dir == inside, r, err)
		}
	}
}
