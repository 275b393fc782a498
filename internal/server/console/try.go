package console

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/httpx"
)

const (
	// The oldest trial that has ended is forgotten past any of these.
	tenantTrials = 8
	trialsBytes  = 64 << 20
	trialKeptFor = time.Hour

	maxTrialCode = 1 << 20
	// trialWait is how long an answer waits for a trial's end.
	trialWait = 2 * time.Second
)

// trial is a run from Try. It belongs to no request, so it outlasts a reload of the page.
type trial struct {
	id, tenant string
	stop       context.CancelFunc
	done       chan struct{} // closed once the fields of the end are set

	Code     string         `json:"code"`
	Language sable.Language `json:"language"`
	Template string         `json:"template"`
	end      trialEnd
	size     int
}

type trialEnd struct {
	Result  json.RawMessage `json:"result,omitempty"`
	Error   string          `json:"error,omitempty"`
	Stopped bool            `json:"stopped,omitempty"`
}

func (t *trial) ended() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// trials are kept in memory. The zero value is ready.
type trials struct {
	mu  sync.Mutex
	all []*trial // oldest first
}

func (ts *trials) add(t *trial) error {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	own := slices.DeleteFunc(slices.Clone(ts.all), func(other *trial) bool { return other.tenant != t.tenant })
	if len(own) >= tenantTrials {
		i := slices.IndexFunc(own, (*trial).ended)
		if i < 0 {
			return api.Conflict.Errorf("%d runs from Try are still going; wait for one, or kill one under Live", len(own))
		}
		ts.all = slices.DeleteFunc(ts.all, func(other *trial) bool { return other == own[i] })
	}
	ts.all = append(ts.all, t)
	return nil
}

// finish keeps a trial's end, and makes room for it.
func (ts *trials) finish(t *trial, end trialEnd) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.end, t.size = end, len(t.Code)+len(end.Result)
	total := 0
	for _, other := range ts.all {
		total += other.size
	}
	ts.all = slices.DeleteFunc(ts.all, func(other *trial) bool {
		goes := total > trialsBytes && other.ended()
		if goes {
			total -= other.size
		}
		return goes
	})
	close(t.done)
	id := t.id // so that the timer does not keep the result
	time.AfterFunc(trialKeptFor, func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		ts.all = slices.DeleteFunc(ts.all, func(other *trial) bool { return other.id == id })
	})
}

func (ts *trials) find(r *Request) (*trial, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, t := range ts.all {
		if t.id == r.Query.Get("run") && r.Caller.Sees(t.tenant) {
			return t, nil
		}
	}
	return nil, api.NotFound.Errorf("the server no longer has that run: it keeps your last %d for up to an hour, and none past a restart", tenantTrials)
}

// startTrial runs code as POST /v1/run does, and returns the run's id at once.
func (c *Console) startTrial(ctx context.Context, r *Request) (any, error) {
	t := &trial{id: rand.Text(), tenant: r.Caller.Tenant, done: make(chan struct{})}
	if err := json.NewDecoder(r.Body).Decode(t); err != nil || len(t.Code)+len(t.Language)+len(t.Template) > maxTrialCode {
		return nil, api.InvalidRequest.Errorf("that is not code of up to 1 MiB, with its language and template; send longer code to POST /v1/run")
	}
	source := api.Source{Code: t.Code, Language: t.Language, Collect: []string{"*.{png,jpg,jpeg,gif,webp,svg}"}}
	request, err := config.ParseRun(&api.Run{Source: source, Setup: api.Setup{Template: t.Template}})
	if err != nil {
		return nil, err
	}
	ctx, t.stop = context.WithCancel(context.WithoutCancel(ctx))
	if err := c.trials.add(t); err != nil {
		t.stop()
		return nil, err
	}
	go func() { // it ends with the service at the latest
		defer t.stop()
		result, err := c.service.Run(ctx, r.Caller, request)
		end := trialEnd{Stopped: errors.Is(err, context.Canceled) && ctx.Err() != nil}
		if result != nil {
			end.Result, _ = json.Marshal(result) // its types cannot fail
		}
		if err != nil && !end.Stopped {
			end.Error = httpx.Problem(ctx, err).Detail
		}
		c.trials.finish(t, end)
	}()
	return map[string]string{"run": t.id}, nil
}

// awaitTrial returns the trial "run". With "wait" it gives that a moment to end.
func (c *Console) awaitTrial(ctx context.Context, r *Request) (any, error) {
	t, err := c.trials.find(r)
	if err != nil {
		return nil, err
	}
	if r.Query.Has("wait") {
		select {
		case <-t.done:
		case <-ctx.Done():
		case <-time.After(trialWait):
		}
	}
	answer := struct {
		*trial
		End *trialEnd `json:"end,omitempty"`
	}{trial: t}
	if t.ended() {
		answer.End = &t.end
	}
	return answer, nil
}

func (c *Console) stopTrial(_ context.Context, r *Request) (any, error) {
	t, err := c.trials.find(r)
	if err != nil {
		return nil, err
	}
	t.stop()
	return struct{}{}, nil
}
