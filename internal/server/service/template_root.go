package service

import (
	"cmp"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/protocol"
)

// rootRetry is how long a failure to make a writable root stands, before it is tried again.
const rootRetry = 5 * time.Minute

// rootTrial is what is known of whether a template that does not mention writable_root could have one.
type rootTrial struct {
	mu     sync.Mutex // held through a trial
	rooted *template
	err    error
	failed time.Time
}

// withRoot returns the template with a writable root, or says why it can have none. Unless the config
// has decided, the first call tries one. The template that it returns then has a pool of its own, so that
// the other requests keep their closed sandboxes and their forked Python.
func (s *Service) withRoot(t *template) (*template, error) {
	if t.Spec.WritableRoot {
		return t, nil
	} else if t.source.Given("writable-root") {
		return nil, errdefs.Unsupportedf("the template %s says writable_root: false; ask the operator for another", t.Template)
	}
	trial := &t.root
	trial.mu.Lock()
	defer trial.mu.Unlock()
	if trial.rooted != nil || time.Since(trial.failed) < rootRetry {
		return trial.rooted, trial.err
	}
	trial.rooted, trial.err = s.tryRoot(t)
	if trial.err != nil {
		trial.failed = time.Now()
		s.log.Warn("the template can have no writable root, so E2B's sandboxes go without root; writable_root: false ends these tries",
			"template", t.Template, "error", errdefs.Spelling(config.Key).Message(trial.err))
	}
	return trial.rooted, trial.err
}

func (s *Service) tryRoot(t *template) (*template, error) {
	if !s.addAlive() {
		return nil, ErrDraining
	}
	defer s.alive.Done()
	rooted := &template{SandboxConfig: t.SandboxConfig, source: t.source, onDemand: true}
	rooted.from, rooted.Backend = rooted, t.chosenBackend()
	// The image's USER did not count without a writable root, and so does not now.
	rooted.Spec.WritableRoot, rooted.Spec.User = true, cmp.Or(t.Spec.User, protocol.User)
	sandbox, err := sable.Open(s.closed, rooted.Backend, s.checkSpec(rooted))
	if err == nil {
		s.warnOfWeakened(rooted, sandbox)
		err = sandbox.Close()
	}
	if err != nil {
		return nil, err
	}
	return rooted, nil
}

// chosenBackend returns the one that `auto` chose at the server's start. Root is no reason to move to another, with another image.
func (t *template) chosenBackend() sable.Backend {
	candidates, _ := backend.Candidates(t.Backend)
	for _, b := range candidates {
		if t.chosen.Load() == b.Name() {
			return backend.Only(b)
		}
	}
	return t.Backend
}
