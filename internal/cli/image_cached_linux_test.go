package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestATemplatesImageIsBuiltWhenItsFilesChange(t *testing.T) {
	testenv.Slow(t)
	storeImage(t, "template-base", imagetest.Image(imagetest.Shell(), imagetest.Tar("note=base\n")))
	t.Cleanup(func() { runCLI("", "cache", "rm", "builds-local") })
	dir := t.TempDir()
	write := func(name, content string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	write("sable.yaml", "templates:\n  default:\n    build: .\n    setup: ['read -r a </note; echo $a set >/note; echo ran']\n    limits: {timeout: 5m}\n")
	const dockerfile = "FROM template-base\nCOPY note /note\n"
	write("Dockerfile", dockerfile)
	check := func(want string, runs int, flags ...string) {
		t.Helper()
		args := append([]string{"exec", "--config", dir + "/sable.yaml"}, flags...)
		got := runCLI("", append(args, "--", "/bin/sh", "-c", "read -r a </note; echo $a; echo more >>Dockerfile")...)
		if got.stdout != want || strings.Count(got.stderr, "\nran\n") != runs {
			t.Errorf("got %+v, want %q and %d commands", got, want, runs)
		}
	}
	write("note", "one\n")
	check("one set\n", 1)
	check("one set\n", 0, "--workspace", dir)
	if got, err := os.ReadFile(dir + "/Dockerfile"); string(got) != dockerfile {
		t.Errorf("the code has changed the Dockerfile to %q, %v", got, err)
	}
	write("note", "two\n")
	check("two set\n", 1)
	check("base set more\n", 1, "--image=template-base", "--setup", "read -r a </note; echo $a more >/note")
	failed := runCLI("", "exec", "--image=template-base", "--setup", "echo one; echo two; exit 3", "--", "/bin/sh")
	if want := "  | one\n  | two\nsable: setup: echo one; echo two; exit 3: it ended with status 3\n"; failed.status != 125 || !strings.HasSuffix(failed.stderr, want) {
		t.Errorf("got %+v, want the ending %q", failed, want)
	}

	if got := runCLI("", "cache", "ls", "-q"); !strings.Contains(got.stdout, "builds-local\n") {
		t.Errorf("the caches are %+v", got)
	}
	runCLI("", "cache", "rm", "builds-local")
	if got := runCLI("", "image", "ls"); got.status != 0 || strings.Contains(got.stdout, "/cached:") {
		t.Errorf("the images are %+v", got)
	}
}
