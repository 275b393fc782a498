package httpapi

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/service"
	"github.com/sable/sable/native"
)

// seed runs a script that prints whether colorsys was preloaded, and an address that forks of one zygote share.
func (c *client) seed(more string) string {
	c.t.Helper()
	answer := c.open("POST /v1/run", strings.NewReader(`{"code": "import sys; print('colorsys' in sys.modules, id(sys))"`+more+`}`), "Content-Type", "application/json")
	defer answer.Body.Close()
	var result sable.Result
	if err := json.NewDecoder(answer.Body).Decode(&result); err != nil || result.Status != sable.StatusOK {
		c.t.Fatalf("%s: %+v, %v", answer.Status, result, err)
	}
	return result.Stdout
}

func TestAZygoteServesOneTenantAndTemplate(t *testing.T) {
	t.Parallel()
	r := serve(t, `
templates:
  default: {preload: [colorsys]}
  other: {preload: [colorsys], pool: 1}
tenants:
  a: {templates: [default, other]}
  b: {}`)
	a, b := r.tenant("a"), r.tenant("b")
	first := a.seed("")
	if again, narrowed := a.seed(""), a.seed(`, "limits": {"memory": "100m"}`); !strings.HasPrefix(first, "True ") || again != first || narrowed != first {
		t.Errorf("one zygote gave %q, %q and %q", first, again, narrowed)
	}
	for _, other := range []string{a.seed(`, "template": "other"`), b.seed("")} {
		if !strings.HasPrefix(other, "True ") || other == first {
			t.Errorf("another zygote gave %q, and the first %q", other, first)
		}
	}
}

func TestAPoolGivesItsMemoryToARequest(t *testing.T) {
	t.Parallel()
	c := serve(t, "templates: {default: {preload: [colorsys]}}\ntenants: {a: {max_memory: 1g}}").tenant("a")
	if got := c.seed(""); !strings.HasPrefix(got, "True ") {
		t.Errorf("with room for the pool: %q", got)
	}
	for i, want := range []int{201, 201, 429} {
		answer := c.open("POST /v1/sandboxes", strings.NewReader("{}"), "Content-Type", "application/json")
		answer.Body.Close()
		if answer.StatusCode != want {
			t.Errorf("sandbox %d: %s", i+1, answer.Status)
		}
	}
}

func TestAMissingModuleStopsTheServer(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "sable.yaml")
	if err := os.WriteFile(path, []byte("templates:\n  default: {preload: [no_such_module]}"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := service.New(context.Background(), service.Options{
		Config: must(config.Load(path)), Logger: slog.New(slog.DiscardHandler),
		Backend: func(*config.Template) (sable.Backend, error) { return native.New(), nil },
	})
	if err == nil || !strings.Contains(err.Error(), "line 2") || !strings.Contains(err.Error(), "no_such_module") {
		t.Errorf("got %v", err)
	}
}
