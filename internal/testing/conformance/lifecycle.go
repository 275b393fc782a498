//go:build unix

package conformance

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/review"
)

// leftovers lists what exists of a sandbox, apart from processes.
func (c *check) leftovers(id string) (found []string) {
	for _, root := range []string{"/sys/fs/cgroup", os.Getenv("SABLE_HOME")} {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err == nil && strings.Contains(entry.Name(), id):
				found = append(found, path)
			case err == nil && entry.Name() == "images":
				return fs.SkipDir
			}
			return nil // others' cgroups come and go meanwhile
		})
	}
	if table, _ := os.ReadFile("/proc/self/mountinfo"); strings.Contains(string(table), id) {
		found = append(found, "a mount")
	}
	if c.target.Leftovers != nil {
		found = append(found, c.target.Leftovers(id)...)
	}
	return found
}

// nothingLeft is for a sandbox that is closed. It drops the originals, which are meant to last.
// Only a scope may linger, until systemd has seen it empty.
func (c *check) nothingLeft(id string) {
	c.Helper()
	if steps, err := review.FindSteps(id); err == nil {
		c.must(review.DiscardOriginals(steps, unaudited))
	}
	c.eventually("systemd removes the scope", func() bool {
		return !slices.ContainsFunc(c.leftovers(id), func(path string) bool { return strings.HasSuffix(path, ".scope") })
	})
	c.equal("leftovers", c.leftovers(id), []string(nil))
}

// descendants lists the host's processes beneath pid.
func descendants(pid string) (all []string) {
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			all = append(append(all, child), descendants(child)...)
		}
	}
	return all
}

func running(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

// ownerRole marks a copy of the test binary that holds a sandbox until its stdin ends.
const ownerRole = "SABLE_TEST_OWNER"

// owner is such a copy.
type owner struct {
	cmd       *exec.Cmd
	stdin     io.Closer
	sandboxID string
}

// startOwner runs this case in one, with more variables.
func (c *check) startOwner(env ...string) *owner {
	c.Helper()
	self, err := os.Executable()
	c.must(err)
	o := &owner{cmd: exec.Command(self, "-test.run", "^"+strings.ReplaceAll(c.Name(), "/", "$/^")+"$")}
	o.cmd.Env, o.cmd.Stderr = slices.Concat(os.Environ(), env, []string{ownerRole + "=" + os.Getenv("SABLE_HOME")}), os.Stderr
	o.stdin, err = o.cmd.StdinPipe()
	c.must(err)
	stdout, err := o.cmd.StdoutPipe()
	c.must(err)
	c.must(o.cmd.Start())
	c.Cleanup(func() {
		o.stdin.Close()
		_ = o.cmd.Wait() // it may have been killed
	})
	for lines := bufio.NewScanner(stdout); lines.Scan(); c.Log(lines.Text()) {
		if id, ok := strings.CutPrefix(lines.Text(), "sandbox "); ok {
			o.sandboxID = id
			return o
		}
	}
	c.Fatal("the owner made no sandbox")
	return nil
}

// playsOwner reports whether this process is an owner, once it has held the sandbox that open makes.
func (c *check) playsOwner(open func() *testSandbox) bool {
	home := os.Getenv(ownerRole)
	if home == "" {
		return false
	}
	c.must(os.Setenv("SABLE_HOME", home)) // this process runs no other case
	b := open()
	fmt.Println("sandbox", b.ID())
	_, _ = io.Copy(io.Discard, os.Stdin)
	b.exec("true").ok()
	return true
}

// recorder keeps a line for each event.
type recorder struct {
	refuse sable.EventKind

	mu    sync.Mutex
	lines []string
}

func (j *recorder) Record(_ context.Context, e *sable.Event) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if e.Kind == j.refuse {
		return io.ErrShortWrite
	}
	line := string(e.Kind)
	if e.Kind == sable.EventStream {
		line = e.Stream + " " + string(e.Data)
	}
	for _, f := range e.Files {
		line += " " + f.Path
	}
	j.lines = append(j.lines, line)
	return nil
}

var lifecycleCases = group{
	"close_leaves_nothing": func(c *check) {
		b := c.fresh()
		b.bash("setsid sleep 900 &").ok()
		c.must(errors.Join(b.Close(), b.Close()))
		c.nothingLeft(b.ID())
		if _, err := b.Exec(c.Context(), sable.Command{Argv: []string{"true"}}); !errors.Is(err, sable.ErrLost) {
			c.Errorf("a call after Close: %v", err)
		}
	},
	"cancelled_start": func(c *check) {
		ctx, cancel := context.WithCancel(c.Context())
		cancel()
		if _, err := sable.Open(ctx, c.target.Backend, c.spec(sable.Spec{})); !errors.Is(err, context.Canceled) {
			c.Errorf("got %v", err)
		}
	},
	"owner_dies": func(c *check) {
		if c.playsOwner(func() *testSandbox {
			b := c.limited(sable.Limits{Memory: 64 << 20, Disk: 64 << 20})
			b.background("mkdir d; touch d/a; chmod 000 d; setsid sleep 900 & echo ready; wait")
			return b
		}) {
			return
		}
		victim, bystander := c.startOwner(), c.startOwner()
		processes, others := descendants(strconv.Itoa(victim.cmd.Process.Pid)), c.leftovers(bystander.sandboxID)
		if len(processes)+len(c.leftovers(victim.sandboxID)) == 0 {
			c.Fatal("a live sandbox cannot be seen, so its end would prove nothing")
		}
		c.must(victim.cmd.Process.Kill())
		c.eventually("the sandbox's processes end", func() bool { return !slices.ContainsFunc(processes, running) })
		c.startOwner()
		c.eventually("nothing is left", func() bool { return len(c.leftovers(victim.sandboxID)) == 0 })
		c.equal("another owner's sandbox", c.leftovers(bystander.sandboxID), others)
		bystander.stdin.Close()
		c.must(bystander.cmd.Wait())
	},
	"everything_is_recorded": func(c *check) {
		log := &recorder{}
		b := c.open(sable.Spec{Recorder: log})
		options := sable.Options{Stdin: strings.NewReader("in\n")}
		b.script(sable.Code{Source: "read line; echo $line; touch a; (until [ -e go ]; do sleep 0.05; done; touch b) &", Language: sable.Bash, Options: options}).ok()
		c.must(b.WriteFile(c.Context(), "go", nil))
		c.eventually("the job has written", func() bool { list, _ := b.ReadDir(c.Context(), "."); return len(list) == 3 })
		c.must(b.Close())
		c.equal("events", log.lines, []string{
			"opened", "call", "stdin in\n", "stdout in\n", "files /workspace/a", "result", "transfer", "files /workspace/b /workspace/go", "closed",
		})
	},
	"unrecorded_call_does_not_run": func(c *check) {
		dir := c.folder(nil)
		b := c.open(sable.Spec{Workspace: dir, Recorder: &recorder{refuse: sable.EventCall}})
		if _, err := b.Exec(c.Context(), sable.Command{Argv: []string{"touch", "ran"}}); !errors.Is(err, io.ErrShortWrite) {
			c.Errorf("got %v, want the recorder's error", err)
		}
		c.must(b.Close())
		if _, err := os.Stat(filepath.Join(dir, "ran")); !errors.Is(err, fs.ErrNotExist) {
			c.Errorf("the command ran: %v", err)
		}
	},
}
