//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/audit"
	"github.com/sable/sable/gvisor"
	"github.com/sable/sable/native"
)

func init() { benchmarks["workspace"] = largeWorkspace }

// folderBench compares work in host folders with and without a sandbox.
type folderBench struct {
	*bench
	log          *audit.Log
	large, empty string
}

// largeWorkspace works in a repository of 100,000 files of 1 KB, in 2,000 folders.
func largeWorkspace(b *bench) (err error) {
	if err := need("git"); err != nil {
		return err
	}
	f := &folderBench{bench: b, large: filepath.Join(b.dir, "large"), empty: filepath.Join(b.dir, "empty")}
	defer os.RemoveAll(f.large)
	if err := errors.Join(os.Mkdir(f.empty, 0o755), f.makeRepository()); err != nil {
		return err
	}
	if f.log, err = audit.Open(audit.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.log.Close()) }()
	if err := errors.Join(f.coldRun(), f.trivialCalls("native", native.New()), f.readAndWrite(), f.agent()); err != nil {
		return err
	}
	if err := need("runsc"); err != nil {
		return err
	}
	return f.trivialCalls("gvisor", gvisor.New())
}

func (f *folderBench) makeRepository() error {
	for i := range 100_000 {
		dir := filepath.Join(f.large, strconv.Itoa(i/10_000), strconv.Itoa(i/50))
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, strconv.Itoa(i)+".txt"), fmt.Appendf(nil, "%1000d\n", i%100), 0o644); err != nil {
			return err
		}
	}
	time.Sleep(time.Second) // git reads again any file that is as new as its index
	return onHost(f.large, "git init -q && git add -A && git commit -qm files && tar cf ../small.tar 0 && sync")()
}

// onHost is a contender that runs a shell line with no sandbox, and with the programs that a sandbox has.
func onHost(dir, line string) func() error {
	return func() error {
		cmd := exec.Command("/bin/bash", "-c", line)
		cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "LANG=C.UTF-8", "PYTHONDONTWRITEBYTECODE=1"}
		for _, who := range []string{"AUTHOR", "COMMITTER"} {
			cmd.Env = append(cmd.Env, "GIT_"+who+"_NAME=Bench", "GIT_"+who+"_EMAIL=bench@example.com")
		}
		cmd.Env = append(cmd.Env, "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=gc.auto", "GIT_CONFIG_VALUE_0=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%q on the host: %w: %.500s", line, err, out)
		}
		return nil
	}
}

func inSandbox(box *sable.Sandbox, line string) func() error {
	return func() error {
		r, err := box.Exec(context.Background(), sable.Command{Argv: []string{"/bin/bash", "-c", line}})
		if err == nil && r.Status != sable.StatusOK {
			err = fmt.Errorf("%q in the sandbox: %.500s %s", line, r.Stderr, r.Hint)
		}
		return err
	}
}

// with calls use with a sandbox that has the audit log, undo, and room for a build.
func (f *folderBench) with(backend sable.Backend, dir string, use func(*sable.Sandbox) error) error {
	limits := sable.Limits{Memory: 4 << 30, Disk: 2 << 30, CPUs: 2, Timeout: 5 * time.Minute}
	box, err := sable.Open(context.Background(), backend, sable.Spec{Workspace: dir, Limits: limits, Recorder: f.log})
	if err != nil {
		return err
	}
	return errors.Join(use(box), box.Close())
}

func (f *folderBench) coldRun() error {
	run := func(dir string, flags ...string) func() error {
		return process(answer, append([]string{f.sable, "run", "--backend", "native", "--workspace", dir, "-c", snippet}, flags...)...)
	}
	times, err := medians(25, run(f.large), run(f.empty), run(f.large, "--review"), process(answer, f.sable, "run", "--backend", "native", "-c", snippet))
	if err == nil {
		f.compare("a cold run in 100,000 files", times[0], "empty workspace", times[1], 1.5)
		f.compare("the same with --review", times[2], "without", times[0], 0)
		f.compare("a cold run in an empty workspace", times[1], "no host folder", times[3], 0)
	}
	return err
}

func (f *folderBench) trivialCalls(name string, backend sable.Backend) error {
	runCell := func(box *sable.Sandbox) func() error {
		return func() error {
			r, err := box.RunCell(context.Background(), sable.Code{Source: cell})
			if err == nil && len(r.Results) != 1 {
				err = fmt.Errorf("the cell gave no value: %.500s", r.Stderr)
			}
			return err
		}
	}
	return f.with(backend, f.large, func(large *sable.Sandbox) error {
		return f.with(backend, f.empty, func(empty *sable.Sandbox) error {
			times, err := medians(100, runCell(large), runCell(empty), inSandbox(large, "true"), inSandbox(empty, "true"))
			if err == nil {
				f.compare("a trivial cell in 100,000 files, "+name, times[0], "empty workspace", times[1], 2)
				f.compare("a trivial command in 100,000 files, "+name, times[2], "empty workspace", times[3], 2)
			}
			return err
		})
	})
}

func (f *folderBench) readAndWrite() error {
	if err := os.Rename(filepath.Join(f.dir, "small.tar"), filepath.Join(f.large, ".git", "small.tar")); err != nil {
		return err
	}
	return f.with(native.New(), f.large, func(box *sable.Sandbox) error {
		for _, work := range []struct {
			name, line string
			most       float64
		}{
			{"git status", "git status --short", 2},
			{"grep -r", "! grep -r --exclude-dir=.git absent .", 2},
			{"unpacking 10,000 files", "mkdir new && tar xf .git/small.tar --no-same-owner -C new", 4},
			{"writing 1 GB", "dd if=/dev/zero of=new bs=1M count=1000", 1.5},
		} {
			cleared := func(run func() error) contender {
				return func() (time.Duration, error) {
					if err := onHost(f.large, "if [ -e new ]; then rm -r new && sync; fi")(); err != nil {
						return 0, err
					}
					return timed(run, 100*time.Millisecond)()
				}
			}
			samples, err := inTurn(5, cleared(inSandbox(box, work.line)), cleared(onHost(f.large, work.line)))
			if err != nil {
				return err
			}
			f.compare(work.name, median(samples[0]), "no sandbox", median(samples[1]), work.most)
		}
		return nil
	})
}

// agentCalls are one round of an agent's work in a clone of this repository. N stands for the round's number.
var agentCalls = []string{
	"git status --short && ls",
	"grep -rn 'def escape\\|func Open(' --include='*.py' --include='*.go' . | head",
	"sed -n 1,120p sdk/python/src/sable/_escape.py",
	"git log --oneline -5 -- sdk/python",
	"cat README.md docs/reference/python.md",
	"echo 'ROUND_N = N' >> sdk/python/src/sable/_escape.py",
	`printf 'import unittest, _escape\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(_escape.ROUND_N, N)\n' > sdk/python/test_N.py`,
	"PYTHONPATH=sdk/python/src/sable python3 -m unittest discover -s sdk/python -p test_N.py",
	"git diff",
	"git add -A && git commit -qm 'Round N'",
}

// agent times 100 calls, each time in a new clone and a new sandbox.
func (f *folderBench) agent() error {
	source, err := os.Getwd()
	if err != nil {
		return err
	}
	clone := filepath.Join(f.dir, "clone")
	defer os.RemoveAll(clone)
	session := func(run func(line string) func() error) (time.Duration, error) {
		start := time.Now()
		for round := range 100 / len(agentCalls) {
			for _, line := range agentCalls {
				line = strings.NewReplacer("_N", "_"+strconv.Itoa(round), " N", " "+strconv.Itoa(round)).Replace(line)
				if err := run(line)(); err != nil {
					return 0, err
				}
			}
		}
		return time.Since(start), nil
	}
	fresh := func(then contender) contender {
		return func() (time.Duration, error) {
			if err := errors.Join(os.RemoveAll(clone), exec.Command("git", "clone", "-q", "--no-local", source, clone).Run()); err != nil {
				return 0, fmt.Errorf("cloning this repository: %w", err)
			}
			time.Sleep(time.Second)
			if err := onHost(clone, "git status && sync")(); err != nil {
				return 0, err
			}
			return then()
		}
	}
	samples, err := inTurn(3, fresh(func() (took time.Duration, err error) {
		err = f.with(native.New(), clone, func(box *sable.Sandbox) error {
			took, err = session(func(line string) func() error { return inSandbox(box, line) })
			return err
		})
		return took, err
	}), fresh(func() (time.Duration, error) {
		return session(func(line string) func() error { return onHost(clone, line) })
	}))
	if err == nil {
		f.compare("an agent's 100 calls", median(samples[0]), "no sandbox", median(samples[1]), 1.5)
	}
	return err
}
