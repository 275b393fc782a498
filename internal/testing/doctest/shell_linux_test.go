package doctest_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

// command is a line for the shell, and what the page shows that it prints.
type command struct{ line, shown string }

func commands(page string) (all []command) {
	for _, match := range fenced.FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(strings.ReplaceAll(match[2], "\\\n", "")) {
			typed, prompted := strings.CutPrefix(line, "$ ")
			switch {
			case match[1] == "sh" && line != "\n", match[1] == "console" && prompted:
				all = append(all, command{line: strings.TrimSpace(typed)})
			case match[1] == "console":
				all[len(all)-1].shown += line
			}
		}
	}
	return all
}

// newcomer runs a script as a user with an empty home folder, on a machine of which only loopback
// and the script's own processes can be seen. The script starts in a copy of testdata, and its
// package index is that of serveIndex.
func newcomer(t *testing.T, script string) (string, error) {
	t.Helper()
	testenv.That(t, os.Geteuid() == 0, "root, to become another user")
	dir := must(os.MkdirTemp("", "sable-manual-"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	const enter = `ip link set lo up
		index=127.0.0.1:8700; read < <(SABLE_TEST_INDEX=$index exec "$3")
		mkdir "$0"/{bin,home}; cp -r testdata "$0/project"; ln "$1"{,-guest} "$0/bin" 2>/dev/null || cp "$1"{,-guest} "$0/bin"
		chmod 755 "$0"; chown -R nobody: "$0"/{home,project}; cd "$0/project"; ln -s ../bin .
		setpriv --reuid nobody --regid nogroup --clear-groups env -i HOME="$0/home" PATH="$0/bin:/usr/bin:/bin" \
			DOCKER_HOST="unix://$0/no-daemon" PIP_INDEX_URL=http://$index/simple/ npm_config_registry=http://$index/npm/ bash -ec "$2"`
	out, err := exec.Command("unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-ec", enter, dir, testenv.CLI(), script, must(os.Executable())).CombinedOutput()
	return string(out), err
}

// prelude makes a server return once it listens, in place of a page's &. This user has no cgroup, so
// it adds the flag that docs/reference/server.md gives for that.
const prelude = `set -o pipefail
sable() {
	if [[ $1 != serve && $1$2 != auditui ]]; then command sable "$@"; return; fi
	[[ $1 != serve ]] || set -- "$@" --strict=false
	local log=$(mktemp -p ~)
	command sable "$@" >$log 2>&1 &
	until grep -Eq 'listening|http://' $log; do kill -0 $! || { cat $log; return 1; }; sleep 0.05; done
}
`

const serverOfThePage = `export SABLE_URL=http://localhost:7411 SABLE_API_KEY=$(sable key create --tenant acme); sable serve
`

var varying = regexp.MustCompile(`[0-9a-f]*[0-9][0-9a-f]*|\s+`)

func TestShellExamples(t *testing.T) {
	testenv.Slow(t)
	for name, page := range pages() {
		var script strings.Builder
		var ran []command
		for _, c := range commands(page) {
			file, shows := strings.CutPrefix(c.line, "cat ")
			switch {
			case excepted(c.line):
				continue
			case shows && c.shown != "" && len(ran) == 0:
				fmt.Fprintf(&script, "cat > %s <<'END'\n%sEND\n", file, c.shown)
			case strings.Contains(c.line, "sable create"):
				script.WriteString(serverOfThePage)
			}
			// A line of Sable's own is shown for a command that fails.
			fails := map[bool]string{true: "!"}[strings.HasPrefix(c.shown, "sable: ")]
			fmt.Fprintf(&script, "echo '<<<next>>>'; if %s { %s\n}; then :; else exit 1; fi\n", fails, strings.Replace(c.line, "sable serve &", "sable serve", 1))
			ran = append(ran, c)
		}
		if len(ran) == 0 {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, err := newcomer(t, prelude+script.String())
			outputs := strings.Split(out, "<<<next>>>\n")[1:]
			if err != nil {
				t.Fatalf("%v, in or before %q:\n%s", err, ran[max(len(outputs)-1, 0)].line, out)
			}
			for i, c := range ran {
				for line := range strings.Lines(c.shown) {
					if !strings.Contains(varying.ReplaceAllString(outputs[i], ""), varying.ReplaceAllString(line, "")) {
						t.Errorf("%s\nshould print:\n%sand prints:\n%s", c.line, line, outputs[i])
					}
				}
			}
		})
	}
}

func TestTheFlagsOfExamplesThatCannotRun(t *testing.T) {
	use, flag := regexp.MustCompile(`(?:^|[ (]|bin/)sable ((?:[a-z]+ ?)+)([^|#]*)`), regexp.MustCompile(` (--[a-z-]+)`)
	for name, page := range pages() {
		for _, c := range commands(page) {
			match := use.FindStringSubmatch(strings.ReplaceAll(c.line, "-u sable", ""))
			if match == nil || !excepted(c.line) || strings.HasPrefix(c.line, "sudo ") && !strings.HasPrefix(c.line, "sudo -u") {
				continue
			}
			help, err := exec.Command(testenv.CLI(), append([]string{"help"}, strings.Fields(match[1])...)...).Output()
			if err != nil || !strings.Contains(string(help), "Usage:\n  "+filepath.Base(testenv.CLI())+" "+strings.Fields(match[1])[0]) {
				t.Errorf("%s: %q has no such command: %v", name, c.line, err)
			}
			own, _, _ := strings.Cut(" "+match[2], " -- ")
			for _, used := range flag.FindAllStringSubmatch(own, -1) {
				if !strings.Contains(string(help), used[0]+" ") {
					t.Errorf("%s: %q has no flag %s", name, c.line, used[1])
				}
			}
		}
	}
}
