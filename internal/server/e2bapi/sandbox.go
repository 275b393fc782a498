package e2bapi

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/sable/sable/internal/server/service"
)

// sandbox adds what only E2B's protocol has to a sandbox of the service, in whose FrontEnd it is stored. It is safe for concurrent use.
type sandbox struct {
	*service.Sandbox
	template string // as the caller named it
	builtID  string // of that template, if its tenant has built it
	creation creation
	env      map[string]string // beneath each call's own
	owner    account           // runs the calls that name nobody
	workDir  string            // "" for each user's home
	pauses   bool
	resumes  bool
	public   bool   // whether a port's name holds a secret, and is enough to reach it
	hostMask string // the Host that its ports see

	watchers        sync.Map // of ID to *watcher
	streamedWatches sync.Map // its keys are of *service.Watch
	contexts        contexts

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
func (sb *sandbox) grantTo(key string) grant {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if i := slices.IndexFunc(sb.grants, func(g grant) bool { return equal(g.key, key) }); i >= 0 {
		return sb.grants[i]
	}
	g := grant{key: key, access: sb.ID() + secret(), traffic: sb.ID() + secret(), label: secret()}
	sb.grants = append(sb.grants, g)
	return g
}

// find returns the first grant that matches. sb may be nil.
func (sb *sandbox) find(matches func(grant) bool) (grant, bool) {
	if sb == nil {
		return grant{}, false
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if i := slices.IndexFunc(sb.grants, matches); i >= 0 {
		return sb.grants[i], true
	}
	return grant{}, false
}

// anyTenant is for a look-up on behalf of a request that has only a token. The token must then be checked.
var anyTenant = service.Caller{Admin: true}

// stateOf returns nil for a sandbox that this front end did not make.
func stateOf(held *service.Sandbox) *sandbox {
	sb, _ := held.FrontEnd.Load().(*sandbox)
	return sb
}

// lookUp returns nil if there is none. It does not ask whose it is.
func (s *Server) lookUp(id string) *sandbox {
	held, err := s.service.Sandbox(anyTenant, id)
	if err != nil {
		return nil
	}
	return stateOf(held)
}

// sandboxes returns those that this front end made and the caller may use, oldest first.
func (s *Server) sandboxes(c service.Caller) (list []*sandbox) {
	for _, held := range s.service.Sandboxes(c) {
		if sb := stateOf(held); sb != nil {
			list = append(list, sb)
		}
	}
	return list
}

// wake resumes a paused sandbox that has auto-resume, and fails if the sandbox does not run.
func (x *exchange) wake() error {
	switch sb := x.sandbox; {
	case !sb.Paused():
		return sb.Err()
	case sb.resumes:
		_, err := sb.Resume(x.ctx(), 0)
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
