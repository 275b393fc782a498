package e2bserver

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/service"
)

// sandbox is one that was made through this skin. It is safe for concurrent use.
type sandbox struct {
	*service.Box
	template string // as the caller named it
	creation creation
	env      map[string]string // beneath each call's own
	timeout  time.Duration     // the first, which an automatic resume gives again
	pauses   bool
	resumes  bool
	public   bool   // whether a port's name holds a secret, and is enough to reach it
	hostMask string // the Host that its ports see

	processes processes
	watchers  watchers
	contexts  contexts

	mu     sync.Mutex
	grants []grant
}

// grant is what a key's holder gets in order to reach a sandbox. The SDKs send no
// key there, so the tokens stand for it: for its tenant, its quotas and its revocation.
type grant struct {
	key     string
	access  string // reaches everything
	traffic string // reaches ports, and manages contexts
	label   string // reaches ports, as a part of their names
}

func secret() string { return strings.ToLower(rand.Text()) }

func equal(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// grantTo returns the same for a key each time.
func (b *sandbox) grantTo(key string) grant {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.grants, func(g grant) bool { return equal(g.key, key) }); i >= 0 {
		return b.grants[i]
	}
	g := grant{key: key, access: b.ID() + secret(), traffic: b.ID() + secret(), label: secret()}
	b.grants = append(b.grants, g)
	return g
}

// find returns the first grant that suits. b may be nil.
func (b *sandbox) find(suits func(grant) bool) (grant, bool) {
	if b == nil {
		return grant{}, false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.grants, suits); i >= 0 {
		return b.grants[i], true
	}
	return grant{}, false
}

func (s *Skin) add(b *sandbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandboxes[b.ID()] = b
	context.AfterFunc(b.Context(), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sandboxes, b.ID())
	})
}

// lookUp returns nil if there is none. It does not ask whose it is.
func (s *Skin) lookUp(id string) *sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sandboxes[id]
}

// owned returns the sandbox in a control route's path.
func (x *exchange) owned() (*sandbox, error) {
	box, err := x.skin.service.Sandbox(x.caller, x.r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	if b := x.skin.lookUp(box.ID()); b != nil {
		return b, nil
	}
	return nil, api.SandboxNotFound.Errorf("that sandbox was not made through E2B's API; reach it under /v1")
}

// wake fails unless the sandbox runs, or may be resumed by a request.
func (x *exchange) wake() error {
	switch b := x.sandbox; {
	case !b.Paused():
		return b.Err()
	case b.resumes:
		_, err := b.Resume(x.ctx(), b.timeout)
		return err
	}
	return errGone()
}

func health(x *exchange) error {
	if x.sandbox.Paused() || x.sandbox.Err() != nil {
		return errGone()
	}
	return x.reply(http.StatusNoContent, nil)
}
