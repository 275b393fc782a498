package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

// The picture is larger than what the log keeps of a stream.
const showsPicture = `display({"image/png": b"\x89PNG" * 500_000, "text/plain": "a"}, raw=True)`

// savedBy runs the command that the one line on stderr names, and returns the file that it wrote.
func savedBy(t *testing.T, got ran) []byte {
	t.Helper()
	command := regexp.MustCompile("^sable: the code displayed a picture; `sable (.*)` writes it to a file\n$").FindStringSubmatch(got.stderr)
	if got.status != 0 || command == nil {
		t.Fatalf("got status %d, and on stderr %q", got.status, got.stderr)
	}
	name := succeeds(t, "", append(strings.Fields(command[1]), "--output", t.TempDir())...)
	content, err := os.ReadFile(strings.TrimSpace(name))
	if err != nil || filepath.Ext(name) != ".png\n" {
		t.Fatal(name, err)
	}
	return content
}

func TestAFigureIsLoggedAndCanBeSaved(t *testing.T) {
	testenv.PythonModules(t, "matplotlib")
	got := runCLI("", "run", "--timeout", "5m", "-c", "import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()")
	if !bytes.HasPrefix(savedBy(t, got), []byte("\x89PNG\r\n")) || got.stdout != "" {
		t.Errorf("got %+v", got)
	}
}

func TestACommandSaysThatItsFigureIsNotShown(t *testing.T) {
	testenv.Slow(t)
	testenv.PythonModules(t, "matplotlib")
	const plot = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show(); plt.show(); print('done')"
	for _, args := range [][]string{
		{"exec", "--timeout", "5m", "--", "python3", "-c", plot},
		{"run", "--timeout", "5m", "--lang", "bash", "-c", `python3 -c "from PIL import Image; Image.new('L', (1, 1)).show(); print('done')"`},
	} {
		got := runCLI("", args...)
		if got.status != 0 || got.stdout != "done\n" || strings.Count(got.stderr, "sable: a picture was not shown") != 1 {
			t.Errorf("%s: got %+v", args[0], got)
		}
	}
	// The hook leaves no trace on sys.path, and other programs do not get it.
	const paths = `for flag in -B -E; do python3 $flag -c 'import sys; print(sys.path)'; done | uniq | wc -l`
	if got := succeeds(t, "", "exec", "--", "sh", "-c", paths); got != "1\n" {
		t.Errorf("there are %q search paths", got)
	}
	if got := succeeds(t, "", "exec", "--", "env"); strings.Contains(got, "PYTHONPATH") {
		t.Errorf("env printed %q", got)
	}
}

func TestDisplaysWithoutJSON(t *testing.T) {
	testenv.Slow(t)
	picture := bytes.Repeat([]byte("\x89PNG"), 500_000)
	if !bytes.Equal(savedBy(t, runCLI("", "run", "-c", showsPicture)), picture) {
		t.Error("the saved picture differs")
	}
	if got := savedBy(t, runCLI("", "run", "--lang", "javascript", "-c", "display({'image/png': Buffer.from('js')}, {raw: true})")); string(got) != "js" {
		t.Errorf("JavaScript's picture is %q", got)
	}
	for _, flag := range []string{"--no-audit", "--audit-output-limit=1k"} {
		if got := runCLI("", "run", flag, "-c", showsPicture); !strings.Contains(got.stderr, "run it with --json") || strings.Contains(got.stderr, "audit save") {
			t.Errorf("%s: %q", flag, got.stderr)
		}
	}

	useServer(t, "templates: {default: {strict: false}}")
	id := strings.TrimSpace(succeeds(t, "", "create"))
	if !bytes.Equal(savedBy(t, runCLI("", "run", "--sandbox", id, "-c", showsPicture)), picture) {
		t.Error("the picture from the server's log differs")
	}
}
