package tools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/headtail"
)

const (
	// maxJobs bounds the jobs whose end the model has not been told of.
	maxJobs = 32
	// firstLook is how long the start of a job waits, so that its first words or a quick failure come with the answer.
	firstLook = time.Second
)

// jobs are the commands that run in one sandbox's background.
type jobs struct {
	mu   sync.Mutex
	byID map[int64]*job
	last int64
}

type job struct {
	id      int64
	process *sable.Process

	mu     sync.Mutex
	unread *unread
}

// unread is what a job has printed since the model last looked.
type unread struct {
	stdout, stderr *headtail.Buffer
	saver          *saver
}

// jobStream writes to whatever is unread at the time.
type jobStream struct {
	job      *job
	isStderr bool
}

func (s jobStream) Write(p []byte) (int, error) {
	s.job.mu.Lock()
	defer s.job.mu.Unlock()
	u := s.job.unread
	if s.isStderr {
		return io.MultiWriter(u.stderr, &u.saver.stderr).Write(p)
	}
	return io.MultiWriter(u.stdout, &u.saver.stdout).Write(p)
}

// takeUnread returns what j has printed, and starts afresh.
func (o *openSandbox) takeUnread(j *job) *unread {
	const kept = 4 * maxStdout // with room for colour codes
	j.mu.Lock()
	defer j.mu.Unlock()
	taken := j.unread
	j.unread = &unread{headtail.New(kept), headtail.New(kept), o.newSaver(o.life)}
	return taken
}

// startJob runs code in a copy of the shell. Its input stays open, since watchers such as esbuild's end with theirs.
func (o *openSandbox) startJob(ctx context.Context, code sable.Code) (*Output, error) {
	// Models often end a server's line with & as well. It is part of the job all the same.
	// A bare wait would never end after exec > >(tee log).
	code.Source = "trap '(($?)) || for job in $(jobs -p); do wait $job; done' EXIT; " + code.Source
	j := &job{}
	o.takeUnread(j)
	code.Stdout, code.Stderr, code.SkipEarlier = jobStream{j, false}, jobStream{j, true}, true
	if err := o.jobs.add(j, func() (*sable.Process, error) { return o.StartScript(ctx, code) }); err != nil {
		return nil, err
	}
	return o.look(ctx, j, firstLook, false)
}

func (js *jobs) add(j *job, start func() (*sable.Process, error)) (err error) {
	js.mu.Lock()
	defer js.mu.Unlock()
	if len(js.byID) == maxJobs {
		return fmt.Errorf("there are %d jobs, which is the most, so this one was not started; stop one with check_job: %s", maxJobs, js.list())
	}
	if j.process, err = start(); err != nil {
		return err
	}
	if js.byID == nil {
		js.byID = map[int64]*job{}
	}
	js.last++
	j.id, js.byID[js.last] = js.last, j
	return nil
}

func (js *jobs) find(id int64) (*job, error) {
	js.mu.Lock()
	defer js.mu.Unlock()
	switch j := js.byID[id]; {
	case j != nil:
		return j, nil
	case id > 0 && id <= js.last:
		return nil, fmt.Errorf("job %d has ended, and you have had all of its output", id)
	case len(js.byID) == 0:
		return nil, errors.New("this sandbox has no jobs; start one with run_command's background")
	}
	return nil, fmt.Errorf("there is no job %d; use one of %s", id, js.list())
}

func (js *jobs) remove(j *job) {
	js.mu.Lock()
	defer js.mu.Unlock()
	delete(js.byID, j.id)
}

func (js *jobs) list() string {
	return strings.Trim(fmt.Sprint(slices.Sorted(maps.Keys(js.byID))), "[]")
}

func checkJob(ctx context.Context, sandbox *openSandbox, args input) (*Output, error) {
	wait, err := sandbox.seconds(args, "wait")
	if err != nil {
		return nil, err
	}
	j, err := sandbox.jobs.find(args.integer("job"))
	if err != nil {
		return nil, err
	}
	return sandbox.look(ctx, j, wait, args.boolean("stop"))
}

// await returns nil, and no error, if the job is still running after wait.
func (j *job) await(ctx context.Context, wait time.Duration) (*sable.Result, error) {
	// With no time at all, Wait could overlook that the job has ended.
	waiting, cancel := context.WithTimeout(ctx, max(wait, time.Millisecond))
	defer cancel()
	result, err := j.process.Wait(waiting)
	if result == nil && errors.Is(err, context.DeadlineExceeded) {
		return nil, ctx.Err()
	}
	return result, err
}

// look waits for a job to end, stops it if asked, and tells the model what is new.
func (o *openSandbox) look(ctx context.Context, j *job, wait time.Duration, stop bool) (*Output, error) {
	result, err := j.await(ctx, wait)
	stopped := false
	if stop && result == nil && err == nil {
		stopped = j.process.Stop(ctx) == nil // it fails if the job has just ended
		result, err = j.await(ctx, time.Minute)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	news := o.takeUnread(j)
	defer news.saver.close()
	if result != nil || err != nil {
		o.jobs.remove(j)
	}
	if result == nil && err != nil {
		return nil, err
	}

	shown, state := sable.Result{Status: sable.StatusOK}, "is running; check_job reads its new output, waits for it or stops it"
	switch {
	case stopped && result != nil:
		state = "was stopped, with all that it started"
	case result != nil:
		shown, state = *result, "has ended"
	}
	text := func(kept *headtail.Buffer) (string, int64) {
		data, total, _ := kept.Bytes()
		return strings.ToValidUTF8(string(data), "\uFFFD"), total
	}
	shown.Stdout, shown.StdoutBytes = text(news.stdout)
	shown.Stderr, shown.StderrBytes = text(news.stderr)
	out := render(&shown, news.saver)
	out.Result = result
	out.tell(fmt.Sprintf("Job %d %s.", j.id, state))
	return out, err
}
