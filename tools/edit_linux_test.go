package tools_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/tools"
)

func TestEditAndReadByLine(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	a.shell(`printf 'one\r\ntwo\r\nthree' >f; chmod 750 f; ln -s f soft; truncate -s 17M huge; echo x >fixed; chmod 444 fixed`)
	is(t, a.call("edit_file", "path", "soft", "old_text", "one\ntwo", "new_text", "1\n2"), "Replaced 1 match, at line 1 of /workspace/soft.")
	is(t, a.call("read_file", "path", "f", "offset", "2", "limit", "1"), "2\r\n[lines 2-2 of 3]")
	says(t, a.call("edit_file", "path", "f", "old_text", "e", "new_text", "E"), true, "nothing was changed in f: old_text has 2 matches")
	is(t, a.call("edit_file", "path", "f", "old_text", "e", "new_text", "E", "replace_all", "true"), "Replaced 2 matches, at lines 3, 3 of /workspace/f.")
	is(t, a.call("read_file", "path", "f"), "1\r\n2\r\nthrEE")
	a.call("write_file", "path", "soft", "content", "echo ran")
	is(t, a.shell("./f; stat -c %a f; readlink soft"), "ran\n750\nf")

	says(t, a.call("edit_file", "path", "missing", "old_text", "a", "new_text", "b"), true, "no such file", "list_files")
	says(t, a.call("edit_file", "path", "f", "old_text", "", "new_text", "b"), true, "write_file")
	says(t, a.call("edit_file", "path", "huge", "old_text", "a", "new_text", "b"), true, "larger than 16MiB", "sed")
	says(t, a.call("edit_file", "path", "fixed", "old_text", "x", "new_text", "y"), true, "permission denied")
	says(t, a.call("read_file", "path", "f", "offset", "-1"), true, "tail")
}

func TestAWriteThatStaysInTheSandboxSaysSo(t *testing.T) {
	workspace := t.TempDir()
	if out, err := exec.Command("git", "init", workspace).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	a := newAgent(t, sable.Spec{Workspace: workspace})
	says(t, a.call("write_file", "path", ".envrc", "content", "a"), false, "This change is held", "sable changes ls")
	says(t, a.call("edit_file", "path", "/workspace/.envrc", "old_text", "a", "new_text", "b"), false, "Replaced", "This change is held")
	says(t, a.call("edit_file", "path", ".git/config", "old_text", "[core]", "new_text", "[core] #"), false, "Only the sandbox has this change")
	is(t, a.call("write_file", "path", "./plain", "content", "a"), "Wrote 1 bytes to /workspace/plain.")
	is(t, a.call("write_file", "path", "~/.envrc", "content", "a"), "Wrote 1 bytes to /home/user/.envrc.")
}

func TestParallelEditsOfAHostFileAllArrive(t *testing.T) {
	workspace := t.TempDir()
	file := filepath.Join(workspace, "f")
	if err := os.WriteFile(file, []byte("<0><1><2><3><4><5><6><7>"), 0o640); err != nil {
		t.Fatal(err)
	}
	a := newAgent(t, sable.Spec{Workspace: workspace})
	a.shell("ln -s f soft")
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() { // as over HTTP, where each request may have a set of its own
			args := arguments("path", []string{"f", "soft"}[i%2], "old_text", fmt.Sprintf("<%d>", i), "new_text", "x")
			if out, err := tools.Bind(a.sandboxes[0]).Call(t.Context(), "edit_file", args); err != nil || out.IsError {
				t.Errorf("got %+v, %v", out, err)
			}
		})
	}
	all.Wait()
	got, _ := os.ReadFile(file)
	if info, err := os.Stat(file); err != nil || info.Mode() != 0o640 || string(got) != strings.Repeat("x", 8) {
		t.Errorf("the host has %q, as %v, %v", got, info, err)
	}
}
