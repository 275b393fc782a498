package vmtest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
)

func (c *check) cli(command string, args ...string) []string {
	return slices.Concat([]string{testenv.CLI(), command, "--kernel", c.kernel, "--image", c.image}, c.Flags, args)
}

// The limit on namespaces that it sets binds only the user namespace that it makes.
func noNamespacesIsWeak(c *check) {
	const forbid = `echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --inh-caps -all --ambient-caps -all "$@"`
	run := func(args ...string) ([]byte, error) {
		return exec.Command("unshare", append([]string{"--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-ec", forbid, "sh"}, c.cli("exec", args...)...)...).CombinedOutput()
	}
	var r sable.Result
	out, err := run("--json", "--timeout", Patience.String(), "echo", "hello")
	_, result, _ := strings.Cut(string(out), "{") // after any word of a disk being made
	if err != nil || json.Unmarshal([]byte("{"+result), &r) != nil || r.Stdout != "hello\n" || !weakened(r.Isolation, "monitor") {
		c.Errorf("got %v: %s", err, out)
	}
	if out, err = run("--strict", "true"); err == nil || !strings.Contains(string(out), "the monitor has no namespaces") {
		c.Errorf("with --strict, got %v: %s", err, out)
	}
}

func pythonEnvironment(c *check) {
	venv := filepath.Join(c.TempDir(), "venv")
	c.must(exec.Command("/usr/bin/python3", "-m", "venv", "--without-pip", venv).Run())
	sites, _ := filepath.Glob(venv + "/lib/python*/site-packages")
	for _, text := range []string{"old", "new"} { // the second must not come from the cached disk
		c.must(os.WriteFile(sites[0]+"/mine.py", []byte("print('"+text+"')"), 0o644))
		sandbox := c.open(sable.Spec{Image: "host", Python: venv + "/bin/python"})
		r, err := sandbox.RunScript(c.Context(), sable.Code{Source: "import mine, os; print(os.access(mine.__file__, os.W_OK))"})
		c.must(err)
		if r.Stdout != text+"\nFalse\n" {
			c.Errorf("got %+v", r)
		}
	}
}

func doctorProvesTheGuards(c *check) {
	args := c.cli("doctor")
	out, err := exec.Command(args[0], args[1:]...).CombinedOutput()
	emulated := strings.Contains(string(out), ", vm: the processor is emulated")
	if err != nil || !strings.Contains(string(out), "works: vm isolation") || emulated != slices.Contains(c.Flags, "--unsafe-emulation") {
		c.Errorf("got %v:\n%s", err, out)
	}
}
