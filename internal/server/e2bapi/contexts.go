package e2bapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/server/service"
)

const contextsPath = "/contexts"

func (s *Server) addInterpreterRoutes() {
	t := &s.interpreter
	t.add(health, "GET "+healthPath)
	t.add(execute, "POST /execute")
	t.add(createContext, "POST "+contextsPath)
	t.add(listContexts, "GET "+contextsPath)
	t.add(func(x *exchange) error { return resetContext(x, true) }, "POST "+contextsPath+"/{id}/restart")
	t.add(func(x *exchange) error { return resetContext(x, false) }, "DELETE "+contextsPath+"/{id}")
}

// codeContext is a named interpreter, which starts with its first cell.
type codeContext struct {
	ID       string         `json:"id"`
	Language sable.Language `json:"language"`
	Cwd      string         `json:"cwd"`

	user      account
	isDefault bool
	turn      chan struct{} // held through a cell or a reset, and guards count
	count     int

	// contexts.mu guards these. A reset ends life, and so the cells that run or wait.
	life    context.Context
	end     context.CancelFunc
	removed bool
}

// contexts are a sandbox's, oldest first.
type contexts struct {
	mu   sync.Mutex
	list []*codeContext
}

func (cs *contexts) add(language sable.Language, user account, cwd string, isDefault bool) (*codeContext, error) {
	if len(cs.list) == service.MaxInterpreters {
		return nil, api.Conflict.Errorf("the sandbox has %d contexts, which is the most; remove one first", len(cs.list))
	}
	c := &codeContext{ID: secret(), Language: language, Cwd: cwd, user: user, isDefault: isDefault, turn: make(chan struct{}, 1)}
	c.life, c.end = context.WithCancel(context.Background())
	cs.list = append(cs.list, c)
	return c, nil
}

// find returns the context with that id, or for "" the user's default for the language. The lock of the contexts must be held.
func (x *exchange) findContext(id string, language sable.Language) (*codeContext, error) {
	cs := &x.sandbox.contexts
	for _, c := range cs.list {
		if !c.removed && (c.ID == id || id == "" && c.isDefault && c.Language == language && c.user == x.user) {
			return c, nil
		}
	}
	if id != "" {
		return nil, api.NotFound.Errorf("the context was not found; list the sandbox's contexts, or create one")
	}
	return cs.add(language, x.user, x.resolve(""), true)
}

func languageOf(name string) (sable.Language, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "", "python":
		return sable.Python, nil
	case "javascript", "js":
		return sable.JavaScript, nil
	case "typescript", "ts":
		return sable.TypeScript, nil
	case "bash":
		return sable.Bash, nil
	}
	return "", unsupported("that language", "use python, javascript, typescript or bash, or run its interpreter as a command")
}

func createContext(x *exchange) error {
	var in struct{ Language, Cwd string }
	if err := x.read(&in); err != nil {
		return err
	}
	language, err := languageOf(in.Language)
	if err != nil {
		return err
	}
	cwd := strings.Clone(x.resolve(in.Cwd))
	if e, err := x.sandbox.Stat(x.ctx(), cwd); errors.Is(err, service.ErrNoFile) || err == nil && infoOf(cwd, &e).Type != "FILE_TYPE_DIRECTORY" {
		return errdefs.Invalidf("the working directory %.200q is not a folder; create it or name another", cwd)
	} else if err != nil {
		return err
	}
	cs := &x.sandbox.contexts
	cs.mu.Lock()
	c, err := cs.add(language, x.user, cwd, false)
	cs.mu.Unlock()
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, c)
}

func listContexts(x *exchange) error {
	cs := &x.sandbox.contexts
	cs.mu.Lock()
	list := slices.DeleteFunc(append([]*codeContext{}, cs.list...), func(c *codeContext) bool { return c.removed })
	cs.mu.Unlock()
	return x.reply(http.StatusOK, list)
}

// resetContext interrupts a context's cells and ends its interpreter. It does not stop halfway for a client that leaves.
func resetContext(x *exchange, keep bool) error {
	sb, cs := x.sandbox, &x.sandbox.contexts
	cs.mu.Lock()
	c, err := x.findContext(x.r.PathValue("id"), "")
	if err == nil {
		c.end()
		if keep {
			c.life, c.end = context.WithCancel(context.Background())
		}
		c.removed = !keep
	}
	cs.mu.Unlock()
	if err != nil {
		return err
	}
	c.turn <- struct{}{}
	c.count, err = 0, sb.StopInterpreter(c.user.acting(sb.Context()), c.Language, c.ID)
	<-c.turn
	if !keep {
		cs.mu.Lock()
		cs.list = slices.DeleteFunc(cs.list, func(other *codeContext) bool { return other == c })
		cs.mu.Unlock()
	}
	if err != nil {
		return cmp.Or(sb.Err(), err)
	}
	return x.reply(http.StatusNoContent, nil)
}
