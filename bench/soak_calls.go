//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/api/client"
	"github.com/sable/sable/internal/api/client/clienttest"
)

// user is one client of the soak. Every answer must hold a word that only this
// call, or only this sandbox, was given, so that a crossed answer is a wrong one.
type user struct {
	run          *soakRun
	name, tenant string
	server       *client.Client
	random       *rand.Rand

	id      string // of its sandbox, if it has one
	sandbox *client.Sandbox
	owner   string // the sandbox's word
	cells   int    // the value of n in its interpreter
}

// mix holds each kind of step, with its share in a thousand.
var mix = []struct {
	name  string
	share int
	step  func(*user, context.Context, string) error
}{
	{"cell", 340, (*user).cell},
	{"exec", 200, (*user).exec},
	{"stream", 100, (*user).stream},
	{"files", 110, (*user).files},
	{"one shot", 110, (*user).oneShot},
	{"attach", 30, (*user).attach},
	{"list", 30, (*user).list},
	{"another tenant", 30, (*user).trespass},
	{"hang up", 10, (*user).hangUp},
	{"destroy", 20, (*user).destroy},
	{"hog", 20, (*user).hog},
}

// work takes steps until the run has made that many calls, and then lets go of all that it holds.
func (u *user) work(until int64) {
	for u.run.calls.Load() < until {
		if u.sandbox == nil {
			u.take("create", (*user).create)
			continue
		}
		lot := u.random.IntN(1000)
		for _, kind := range mix {
			lot -= kind.share
			if lot < 0 {
				u.take(kind.name, kind.step)
				break
			}
		}
	}
	if u.sandbox != nil {
		u.take("destroy", (*user).destroy)
	}
	u.server.CloseIdle()
}

// take counts a step as one call, though some make several requests.
func (u *user) take(name string, step func(*user, context.Context, string) error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	word := fmt.Sprintf("%s-%d", u.name, u.run.calls.Add(1))
	if err := patiently(ctx, &u.run.refused, func() error { return step(u, ctx, word) }); err != nil {
		u.run.fail(word, name, err)
		if u.sandbox != nil { // its state is unknown, and one fault must count once
			_ = u.sandbox.Destroy(ctx)
			u.sandbox = nil
		}
	}
}

func (u *user) create(ctx context.Context, word string) error {
	made, err := u.server.Create(ctx, api.Setup{Env: map[string]string{"OWNER": word}})
	if err != nil {
		return err
	}
	u.id, u.sandbox, u.owner, u.cells = made.ID, u.server.Sandbox(made.ID), word, 0
	var entries []api.Entry
	err = patiently(ctx, &u.run.refused, func() (err error) { entries, err = u.sandbox.Entries(ctx, "/workspace"); return err })
	if err == nil && len(entries) > 0 {
		err = fmt.Errorf("a new sandbox holds %v", entries)
	}
	return err
}

func (u *user) destroy(ctx context.Context, _ string) error {
	sandbox := u.sandbox
	if err := sandbox.Destroy(ctx); err != nil {
		return err
	}
	u.sandbox = nil
	return wantMissing(patiently(ctx, &u.run.refused, func() error { _, err := clienttest.Inspect(ctx, sandbox); return err }))
}

func wantMissing(err error) error {
	if !client.Is(err, api.SandboxNotFound) {
		return errors.Join(errors.New("the answer should be sandbox_not_found"), err)
	}
	return nil
}

// expect checks a result from the user's own sandbox.
func (u *user) expect(result *sable.Result, err error, exitCode int, stdout string) error {
	if err == nil && result.SandboxID != u.id {
		return fmt.Errorf("the result is from sandbox %s, not %s", result.SandboxID, u.id)
	}
	return expect(result, err, exitCode, stdout)
}

func expect(result *sable.Result, err error, exitCode int, stdout string) error {
	if err == nil && (result.ExitCode != exitCode || result.Stdout != stdout) {
		return fmt.Errorf("got %s, exit %d, %.100q and %.300q; want exit %d and %.100q", result.Status, result.ExitCode, result.Stdout, result.Stderr, exitCode, stdout)
	}
	return err
}

func (u *user) cell(ctx context.Context, word string) error {
	code := fmt.Sprintf("import os; n = globals().get('n', 0) + 1; print(os.environ['OWNER'], n, %q)", word)
	result, err := u.sandbox.Run(ctx, api.Cell{Source: api.Source{Code: code}}, nil)
	if err == nil {
		u.cells++
	}
	return u.expect(result, err, 0, fmt.Sprintln(u.owner, u.cells, word))
}

func (u *user) exec(ctx context.Context, word string) error {
	status := u.random.IntN(100)
	result, err := clienttest.Exec(ctx, u.sandbox, api.Exec{Command: fmt.Sprintf("echo $OWNER %s; exit %d", word, status)}, nil)
	return u.expect(result, err, status, fmt.Sprintln(u.owner, word))
}

func (u *user) stream(ctx context.Context, word string) error {
	var stdout, stderr bytes.Buffer
	lines := 1 + u.random.IntN(2000)
	command := fmt.Sprintf("yes '%s €' | head -n %d; echo $OWNER >&2", word, lines)
	result, err := clienttest.Exec(ctx, u.sandbox, api.Exec{Command: command}, &client.Output{Stdout: &stdout, Stderr: &stderr})
	want := strings.Repeat(word+" €\n", lines)
	if err == nil && (stdout.String() != want || stderr.String() != u.owner+"\n") {
		return fmt.Errorf("the stream had %.100q (%d bytes of %d) and %.100q", &stdout, stdout.Len(), len(want), &stderr)
	}
	return u.expect(result, err, 0, want)
}

func (u *user) attach(ctx context.Context, word string) error {
	start := api.Start{Exec: api.Exec{Argv: []string{"cat"}}}
	result, err := u.sandbox.Attach(ctx, start, client.Input{Stdin: strings.NewReader(word)}, nil)
	return u.expect(result, err, 0, word)
}

func (u *user) files(ctx context.Context, word string) error {
	data := bytes.Repeat([]byte(word+"\xff"), 1+u.random.IntN(10_000))
	if err := u.sandbox.Upload(ctx, "data", bytes.NewReader(data), 0); err != nil {
		return err
	}
	var back bytes.Buffer
	if err := u.sandbox.Download(ctx, "data", &back); err != nil || bytes.Equal(back.Bytes(), data) {
		return err
	}
	return fmt.Errorf("the file came back as %.100q (%d bytes of %d)", &back, back.Len(), len(data))
}

func (u *user) oneShot(ctx context.Context, word string) error {
	result, err := clienttest.Run(ctx, u.server, api.Run{
		Source: api.Source{Code: "import os; print(os.listdir(), open('in').read(), os.environ.get('OWNER'))"},
		Setup:  api.Setup{Files: []api.File{{Path: "in", Content: word}}},
	}, nil)
	return expect(result, err, 0, "['in'] "+word+" None\n")
}

func (u *user) list(ctx context.Context, _ string) error {
	boxes, err := u.server.List(ctx)
	own := slices.ContainsFunc(boxes, func(b api.Sandbox) bool { return b.ID == u.id })
	if err == nil && (!own || slices.ContainsFunc(boxes, func(b api.Sandbox) bool { return b.Tenant != u.tenant })) {
		return fmt.Errorf("the list lacks %s, or has another tenant's: %v", u.id, boxes)
	}
	return err
}

func (u *user) trespass(ctx context.Context, _ string) error {
	_, err := clienttest.Exec(ctx, u.run.stranger.Sandbox(u.id), api.Exec{Command: "true"}, nil)
	return wantMissing(err)
}

// hangUp leaves a command as soon as it prints.
func (u *user) hangUp(ctx context.Context, _ string) error {
	reader, writer := io.Pipe()
	reader.Close()
	_, err := clienttest.Exec(ctx, u.sandbox, api.Exec{Command: "echo started; exec sleep 60"}, &client.Output{Stdout: writer})
	if errors.Is(err, io.ErrClosedPipe) {
		return nil
	}
	return errors.Join(errors.New("the command's first line should come before its end"), err)
}

// Each hog stops by itself, a few times past its limit, so a broken guard is a wrong answer and no more.
var hogs = []struct {
	limit   sable.Limit
	timeout api.Quantity
	code    string
}{
	{sable.LimitMemory, "", "import time; x = b'x' * (256 << 20); time.sleep(5)"},
	{sable.LimitTimeout, "300ms", "import time\nend = time.time() + 20\nwhile time.time() < end: pass"},
	{sable.LimitPids, "", "import os, time\nfor _ in range(150):\n    if os.fork() == 0: time.sleep(20); os._exit(0)"},
	{sable.LimitDisk, "", "open('big', 'wb').writelines(bytes(1 << 20) for _ in range(48))"},
	{sable.LimitOutput, "", "for _ in range(8): print('x' * (1 << 20))"},
}

func (u *user) hog(ctx context.Context, _ string) error {
	hog := hogs[u.random.IntN(len(hogs))]
	run := api.Run{Source: api.Source{Code: hog.code}}
	run.Limits.Timeout = hog.timeout
	result, err := clienttest.Run(ctx, u.server, run, nil)
	if err != nil {
		return err
	}
	u.run.hogs.Add(1)
	if !slices.Contains(result.LimitsHit, hog.limit) {
		return fmt.Errorf("the %s hog ended as %s, with the limits %v hit: %.300q", hog.limit, result.Status, result.LimitsHit, result.Stderr)
	}
	return nil
}
