package apparmor

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// installed runs a command with a sudo that only takes notes, and returns the file that it would write and load, with its text.
func installed(t *testing.T, command string) (file, profile string) {
	t.Helper()
	dir := t.TempDir()
	const sudo = "#!/bin/sh\necho \"$*\"\n[ \"$1\" != tee ] || { IFS= read -r line; printf '%s\\n' \"$line\"; }\n"
	if err := os.WriteFile(dir+"/sudo", []byte(sudo), 0o700); err != nil {
		t.Fatal(err)
	}
	shell := exec.Command(testenv.Program(t, "sh"), "-c", command)
	shell.Env = []string{"PATH=" + dir}
	out, err := shell.CombinedOutput()
	notes := regexp.MustCompile(`^tee (/etc/apparmor.d/[-\w]+)\n(.*\n)apparmor_parser -r (.*)\n$`).FindStringSubmatch(string(out))
	if err != nil || notes == nil || notes[1] != notes[3] {
		t.Fatalf("%s did %q: %v", command, out, err)
	}
	return notes[1], notes[2]
}

// attachment compiles a profile without loading it, and returns the one path that it attaches to.
func attachment(t *testing.T, profile string) string {
	t.Helper()
	parser, dir := os.Getenv("SABLE_TEST_APPARMOR_PARSER"), t.TempDir()
	testenv.That(t, parser != "", "SABLE_TEST_APPARMOR_PARSER, as from rigs/apparmor")
	if version, _ := exec.Command(parser, "--version").Output(); strings.Contains(string(version), "version 3.") {
		profile = strings.Replace(profile, " userns,", "", 1) // the rule came with version 4
	}
	if err := errors.Join(os.Mkdir(dir+"/abi", 0o700), os.WriteFile(dir+"/abi/4.0", []byte("file {mask {read\n}\n}\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	compile := exec.Command(parser, "--config-file=/dev/null", "--skip-kernel-load", "--skip-cache", "--base", dir, "--dump=dfa-states")
	compile.Stdin = strings.NewReader(profile)
	out, err := compile.CombinedOutput()
	if err != nil {
		t.Fatalf("compiling %s: %v: %s", profile, err, out)
	}
	// An automaton that matches one path is a chain, with a step for each byte.
	var path []byte
	for _, step := range regexp.MustCompile(`(?m)^ +(.*) -> \{(\d+)\}`).FindAllStringSubmatch(string(out), -1) {
		_, hex, _ := strings.Cut(step[1], "0x")
		b, err := strconv.ParseUint(hex, 16, 8)
		if err != nil || step[2] != strconv.Itoa(len(path)+2) {
			t.Fatalf("%s matches more than one path: %s", profile, out)
		}
		path = append(path, byte(b))
	}
	return string(path)
}

func TestTheProfileAttachesToItsPathAlone(t *testing.T) {
	files := map[string]bool{}
	for _, path := range []string{
		"/home/me/go/bin/sable", "/home/me/my project/.venv/bin/sable", "/a/**/?[b-c]{d,e}^/sable", "/@{HOME}/# x/sable",
		`/it's/"$(x)"/%s/` + "`x`/sable", `/back\slash\101\x41\/sable`, "/été/\xff\n\t/sable", "/c++/(1)|=!/sable",
	} {
		file, profile := installed(t, installCommand(path))
		if got := attachment(t, profile); got != path || files[file] {
			t.Errorf("for %q, %s attaches to %q", path, file, got)
		}
		files[file] = true
	}
}

func TestTheCommandIsForTheProgramBehindALink(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	program, link := dir+"/my [venv] sable", dir+"/link"
	content, readErr := os.ReadFile(testenv.CLI())
	if err := errors.Join(err, readErr, os.WriteFile(program, content, 0o700), os.Symlink(program, link)); err != nil {
		t.Fatal(err)
	}
	command, err := exec.Command(link, "apparmor").Output()
	if err != nil {
		t.Fatal(err)
	}
	if _, profile := installed(t, string(command)); attachment(t, profile) != program {
		t.Errorf("for %s, got %s", program, profile)
	}
}
