// Package hostedtest is what every hosted back end must do when its vendor
// refuses, fails or loses an answer. The cases run against a service that really
// makes sandboxes, through a proxy that brings the faults about.
package hostedtest

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/hosted"
)

const patience = 4 * time.Minute

// Service is a server of a vendor's API.
type Service struct {
	URL string
	// Key is that of an ordinary account, and FullKey that of one at its quota.
	Key, FullKey string
	KeyVariable  string
	// Requests has a pattern for the method and path of each kind.
	Requests map[Kind]string
	// Backend returns the back end for a server at url.
	Backend func(url, key string) *hosted.Backend
	// Environment returns the vendor's variables that say the same.
	Environment func(url, key string) []string
	// End says when the sandbox of an order will end, if it exists.
	End func(name string) (at time.Time, found bool)
	// Destroy ends it, as the vendor may.
	Destroy func(name string) error
	// Cases are the vendor's own.
	Cases map[string]func(*Case)
}

// Case is one at work, with a Front of its own.
type Case struct {
	*testing.T
	*Front
	Backend *hosted.Backend
	Spec    sable.Spec

	service *Service
}

// Run runs every case. None may leave a sandbox behind, or have had two made.
func Run(t *testing.T, service Service) {
	for _, group := range []map[string]func(*Case){cases, service.Cases} {
		for name, run := range group {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				c := &Case{T: t, Front: newFront(t, &service), service: &service, Spec: sable.Spec{Limits: sable.Limits{Timeout: patience}}}
				c.Use(service.Key)
				t.Cleanup(func() {
					name, made := c.params()
					if _, left := service.End(name); left || made > 1 {
						t.Errorf("%d sandboxes were made, and one is left: %v", made, left)
					}
				})
				run(c)
			})
		}
	}
}

// Use changes the account.
func (c *Case) Use(key string) { c.Backend = c.service.Backend(c.URL, key) }

func (c *Case) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// Open returns a sandbox in which a command has run.
func (c *Case) Open() *sable.Sandbox {
	c.Helper()
	sandbox, err := sable.Open(c.Context(), backend.Only(c.Backend), c.Spec)
	c.must(err)
	c.Cleanup(func() { _ = sandbox.Close() }) // Run looks for what is left
	c.Prints(sandbox, "echo alive", "alive\n")
	return sandbox
}

// Prints runs a shell line, and compares its output.
func (c *Case) Prints(sandbox *sable.Sandbox, line, want string) {
	c.Helper()
	result, err := sandbox.Exec(c.Context(), sable.Command{Argv: []string{"bash", "-c", line}})
	c.must(err)
	if result.Stdout != want {
		c.Errorf("%s printed %q and %q, want %q", line, result.Stdout, result.Stderr, want)
	}
}

// Fails asserts that no sandbox can be opened, and what the error says.
func (c *Case) Fails(class error, words ...string) error {
	c.Helper()
	sandbox, err := sable.Open(c.Context(), backend.Only(c.Backend), c.Spec)
	if err == nil {
		c.Fatal("the sandbox was opened", sandbox.Close())
	}
	c.says(err, class, words...)
	return err
}

// RefusedBeforeAnyCode asserts that the vendor made a sandbox, and that Sable would not use it.
func (c *Case) RefusedBeforeAnyCode(words ...string) {
	c.Helper()
	_ = c.Fails(sable.ErrUnavailable, words...)
	c.asks(map[Kind]int{Create: 1, Upload: 0, Stream: 0})
	if _, made := c.params(); made != 1 {
		c.Errorf("%d sandboxes were made", made)
	}
}

func (c *Case) says(err, class error, words ...string) {
	c.Helper()
	if !errors.Is(err, class) {
		c.Fatalf("got %v, want %v", err, class)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			c.Errorf("%q lacks %q", err, word)
		}
	}
}

func (c *Case) asks(want map[Kind]int) {
	c.Helper()
	for kind, count := range want {
		if got := c.Asked(kind); got != count {
			c.Errorf("%d requests to %s, want %d", got, kind, count)
		}
	}
}

func (c *Case) name() string {
	name, _ := c.params()
	return name
}

func (c *Case) eventually(what string, done func() bool) {
	c.Helper()
	for start := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > patience {
			c.Fatalf("gave up waiting until %s", what)
		}
	}
}
