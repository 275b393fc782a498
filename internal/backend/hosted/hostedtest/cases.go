package hostedtest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/hosted"
	"github.com/sable/sable/internal/testing/testenv"
)

var busy = Refuse(http.StatusServiceUnavailable, "busy", "Retry-After", "0")

// madeOnce is the case in which the sandbox is made, and the answer does not say so.
func madeOnce(fault Fault) func(*Case) {
	return func(c *Case) {
		c.Next(Create, AfterTheFact(fault))
		c.Open()
		c.asks(map[Kind]int{Create: 1})
	}
}

// notRepeated is the case of a refusal that is final.
func notRepeated(fault Fault, words ...string) func(*Case) {
	return func(c *Case) {
		c.Always(fault)
		_ = c.Fails(sable.ErrUnavailable, words...)
		c.asks(map[Kind]int{Create: 1, Find: 0, other: 0})
	}
}

var cases = map[string]func(*Case){
	"command_line": func(c *Case) {
		dir := c.TempDir()
		c.must(errors.Join(os.WriteFile(dir+"/in", []byte("plain"), 0o644), os.WriteFile(dir+"/.env", []byte("hidden-canary"), 0o644)))
		sable := func(args ...string) string {
			cmd := exec.Command(testenv.CLI(), args...)
			cmd.Env = append(os.Environ(), c.service.Environment(c.URL, c.service.Key)...)
			out, err := cmd.CombinedOutput()
			if err != nil {
				c.Fatalf("%v: %s", err, out)
			}
			return string(out)
		}
		var result struct {
			ID        string
			Isolation struct{ Backend, Level string }
		}
		c.must(json.Unmarshal([]byte(sable("exec", "--backend", c.Backend.Name(), "--workspace", dir, "--json", "--", "sh", "-c", "cat in .env | tee out")), &result))
		out, err := os.ReadFile(dir + "/out")
		c.must(err)
		if string(out) != "plain" || result.Isolation.Backend != c.Backend.Name() || result.Isolation.Level != "hosted" {
			c.Errorf("%q was copied back, and the result is %+v", out, result)
		}
		if record := sable("audit", "show", result.ID); !strings.Contains(record, "/workspace/out") || !strings.Contains(record, "plain") {
			c.Errorf("the audit log has:\n%s", record)
		}
	},

	"lifetime_is_there_from_the_start": func(c *Case) {
		c.Next(Create, AfterTheFact(func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
			if end, found := c.service.End(c.name()); !found || end.IsZero() || time.Until(end) > hosted.Lifetime {
				c.Errorf("before Sable has heard of it, the sandbox exists: %v, and ends at %v", found, end)
			}
			hangUp(w, r, pass)
		}))
		c.Open()
	},
	"lifetime_is_renewed_even_after_a_failure": func(c *Case) {
		c.Backend.Renewal = 20 * time.Millisecond
		sandbox := c.Open()
		c.Next(Renew, Refuse(http.StatusInternalServerError, "oops"))
		asked := c.Asked(Renew)
		c.eventually("a renewal has failed", func() bool { return c.Asked(Renew) > asked+1 })
		first, _ := c.service.End(c.name())
		c.eventually("the end is later", func() bool {
			end, _ := c.service.End(c.name())
			if time.Until(end) > hosted.Lifetime {
				c.Fatalf("the sandbox now ends at %v", end)
			}
			return end.After(first)
		})
		c.must(sandbox.Close())
	},
	"vendor_ends_the_sandbox": func(c *Case) {
		sandbox := c.Open()
		c.must(c.service.Destroy(c.name()))
		_, err := sandbox.Exec(c.Context(), sable.Command{Argv: []string{"true"}})
		c.says(err, sable.ErrLost, "open a new one")
		c.must(sandbox.Close())
	},

	"create_is_repeated_after_a_refusal": func(c *Case) {
		c.Next(Create, busy, Refuse(http.StatusTooManyRequests, "slow down", "Retry-After", "1"))
		start := time.Now()
		c.Open()
		c.asks(map[Kind]int{Create: 3})
		if time.Since(start) < time.Second {
			c.Error("Retry-After was not waited for")
		}
	},
	"create_loses_its_answer":          madeOnce(hangUp),
	"create_is_done_and_gets_a_503":    madeOnce(busy),
	"create_is_done_and_gets_a_504":    madeOnce(Refuse(http.StatusGatewayTimeout, "timed out")),
	"create_is_done_and_gets_nonsense": madeOnce(Refuse(http.StatusOK, "<html>")),
	"create_has_an_unknown_outcome":    madeOnce(Refuse(http.StatusUnprocessableEntity, "the outcome is unknown", "Should-Retry", "false")),
	"create_is_done_and_invites_retry": madeOnce(Refuse(http.StatusInternalServerError, "oops", "Should-Retry", "true")),
	"create_is_repeated_on_invitation": func(c *Case) {
		c.Next(Create, Refuse(http.StatusInternalServerError, "oops", "Should-Retry", "true"), Refuse(http.StatusTooManyRequests, "slow down", "Should-Retry", "true"))
		c.Open()
		c.asks(map[Kind]int{Create: 3, Find: 1})
	},
	"create_is_slow_to_show": func(c *Case) {
		c.Next(Create, AfterTheFact(hangUp))
		c.Next(Find, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
			r.URL.Path, r.URL.RawQuery = strings.ReplaceAll(r.URL.Path, "sable-", "other-"), strings.ReplaceAll(r.URL.RawQuery, "sable-", "other-")
			pass.ServeHTTP(w, r)
		})
		c.Open()
		c.asks(map[Kind]int{Create: 1, Find: 2})
	},
	"create_in_doubt_is_not_repeated": func(c *Case) {
		c.Next(Create, Refuse(http.StatusBadGateway, "bad gateway"))
		c.Always(busy)
		_ = c.Fails(sable.ErrUnavailable, "502", "ends by itself within 3m")
		c.asks(map[Kind]int{Create: 1})
	},
	"create_is_cancelled_and_what_it_made_is_deleted": func(c *Case) {
		ctx, cancel := context.WithCancel(c.Context())
		defer cancel()
		c.Next(Create, AfterTheFact(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
			cancel()
			<-r.Context().Done()
		}))
		_, err := sable.Open(ctx, backend.Only(c.Backend), c.Spec)
		c.says(err, context.Canceled)
		if _, made := c.params(); made != 1 {
			c.Errorf("%d sandboxes were made", made)
		}
	},

	"bad_key": func(c *Case) {
		c.Use("e2b_0123456789abcdef")
		_ = c.Fails(sable.ErrUnavailable, "401", "the key was refused", c.service.KeyVariable)
		c.asks(map[Kind]int{Create: 1})
	},
	"malformed_key": func(c *Case) {
		c.Use(c.service.Key + "\r")
		_ = c.Fails(sable.ErrUnavailable, "stray character", c.service.KeyVariable)
		c.asks(map[Kind]int{Create: 0})
	},
	"errors_show_no_key_and_no_escape": func(c *Case) {
		c.Always(Refuse(http.StatusForbidden, "\x1b[2J"+c.service.Key+strings.Repeat("!", 1<<20)))
		if said := c.Fails(sable.ErrUnavailable, "[the key]").Error(); strings.Contains(said, c.service.Key) || strings.Contains(said, "\x1b") || len(said) > 1000 {
			c.Errorf("the error is %.2000q", said)
		}
	},
	"quota": func(c *Case) {
		c.Use(c.service.FullKey)
		_ = c.Fails(sable.ErrUnavailable, "the account is at its quota")
	},
	"unknown_image": func(c *Case) {
		c.Spec.Image = "no-such-image"
		_ = c.Fails(sable.ErrInvalid, `"no-such-image"`, "check Image")
	},
	"refusal_with_no_time_to_wait": notRepeated(Refuse(http.StatusTooManyRequests, `{"code":429,"message":"too many sandboxes"}`), "too many sandboxes", "quota"),
	"refusal_with_a_long_wait":     notRepeated(Refuse(http.StatusTooManyRequests, "later", "Retry-After", "3600"), "429"),
	"refusal_that_forbids_a_retry": notRepeated(Refuse(http.StatusServiceUnavailable, "closed", "Should-Retry", "false"), "closed", "status page"),
	"refusal_for_want_of_machines": notRepeated(Refuse(http.StatusBadRequest, "No available runners"), "No available runners", "status page"),
	"redirect_is_not_followed":     notRepeated(Refuse(http.StatusTemporaryRedirect, "", "Location", "/elsewhere"), "no redirect"),

	"outage_at_the_start": func(c *Case) {
		c.Next(Create, busy, busy, busy, busy, busy)
		_ = c.Fails(sable.ErrUnavailable, "503", "status page")
		c.asks(map[Kind]int{Create: 4})
	},
	"outage_of_the_upload": func(c *Case) {
		c.Next(Upload, busy, busy, busy, busy)
		_ = c.Fails(sable.ErrUnavailable, "could not take the guest", "status page")
	},
	"outage_in_a_transfer_loses_nothing": func(c *Case) {
		sandbox := c.Open()
		sent, back := make([]byte, 3<<20), &bytes.Buffer{}
		_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
		half := len(sent) / 2
		c.Next(Stream, busy)
		c.must(sandbox.Upload(c.Context(), "f", io.MultiReader(bytes.NewReader(sent[:half]), trip(c.Cut), bytes.NewReader(sent[half:])), 0))
		c.must(sandbox.Download(c.Context(), "f", io.MultiWriter(back, trip(sync.OnceFunc(c.Cut)))))
		c.Prints(sandbox, "echo alive", "alive\n")
		if !bytes.Equal(back.Bytes(), sent) || c.Asked(Stream) < 4 {
			c.Errorf("%d bytes came back, over %d connections, and are the same: %v", back.Len(), c.Asked(Stream), bytes.Equal(back.Bytes(), sent))
		}
	},
	"outage_that_lasts_loses_the_sandbox": func(c *Case) {
		c.Backend.Outage = time.Nanosecond
		sandbox := c.Open()
		c.Next(Stream, busy, busy)
		c.Cut()
		_, err := sandbox.Exec(c.Context(), sable.Command{Argv: []string{"true"}})
		c.says(err, sable.ErrLost, "503", "status page")
		c.must(sandbox.Close())
	},
	"outage_at_the_end_is_said": func(c *Case) {
		sandbox := c.Open()
		c.Always(busy)
		c.says(sandbox.Close(), sable.ErrUnavailable, "could not delete", c.name(), "ends by itself within 3m")
		c.must(c.service.Destroy(c.name()))
	},
	"delete_loses_its_answer": func(c *Case) {
		c.Next(Delete, AfterTheFact(hangUp))
		c.must(c.Open().Close())
	},
}

// trip is an empty reader, and a writer, that calls itself when it is used.
type trip func()

func (t trip) Read([]byte) (int, error) {
	t()
	return 0, io.EOF
}

func (t trip) Write(p []byte) (int, error) {
	t()
	return len(p), nil
}
