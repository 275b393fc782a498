package daytona

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/backend/hosted"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/retry"
)

// minutes is the lifetime in the only unit that Daytona takes.
const minutes = int(hosted.Lifetime / time.Minute)

// polling spaces out the requests that wait for a sandbox to change its state.
var polling = retry.Policy{First: 20 * time.Millisecond, Longest: time.Second}

// account is a hosted.Vendor.
type account struct {
	*hosted.Client
	url, target string
}

// sandbox is a hosted.Machine.
type sandbox struct {
	*account
	id      string
	last    description // as it was when it was created or found
	toolbox string      // the URL of its daemon, once it is ready
}

// description is what the API says of a sandbox.
type description struct {
	ID              string `json:"id"`
	State           string `json:"state"`
	ErrorReason     string `json:"errorReason"`
	NetworkBlockAll bool   `json:"networkBlockAll"`
	AutoDestroyAt   string `json:"autoDestroyAt"`
	ToolboxProxyURL string `json:"toolboxProxyUrl"`
}

func (a *account) call(purpose, method, url string, body any) *hosted.Call {
	return &hosted.Call{Purpose: purpose, Method: method, URL: url, Body: body, Header: http.Header{"Authorization": {"Bearer " + a.Key()}}}
}

// Create gives the sandbox a name, of which Daytona allows an account only one.
func (a *account) Create(ctx context.Context, params *hosted.CreateParams) (hosted.Machine, error) {
	body := map[string]any{
		"name": params.Name, "public": false, "networkBlockAll": true,
		"ttlMinutes": minutes, "autoStopInterval": 0, "autoDeleteInterval": 0, // never stopped for being idle, and never kept once stopped
	}
	if params.Image != defaultSnapshot {
		body["snapshot"] = params.Image
	}
	if a.target != "" {
		body["target"] = a.target
	}
	call := a.call("create a sandbox", http.MethodPost, a.url+"/sandbox", body)
	call.Once = true
	machine, err := a.fetch(ctx, call)
	// Daytona keeps a sandbox that it could not start. Ready will say why, and it can then be deleted.
	if refusal, ok := errors.AsType[*hosted.Failure](err); ok && refusal.Status == http.StatusBadRequest && refusal.Says(hosted.FailedToStart) {
		if failed, _ := a.Find(ctx, params); failed != nil {
			return failed, nil
		}
	}
	return machine, err
}

func (a *account) Find(ctx context.Context, params *hosted.CreateParams) (hosted.Machine, error) {
	machine, err := a.fetch(ctx, a.call("find a sandbox", http.MethodGet, a.url+"/sandbox/"+params.Name, nil))
	if errors.Is(err, hosted.ErrEnded) {
		return nil, nil
	}
	return machine, err
}

func (a *account) fetch(ctx context.Context, call *hosted.Call) (hosted.Machine, error) {
	s := &sandbox{account: a}
	if err := a.Do(ctx, call, &s.last); err != nil {
		return nil, err
	}
	s.id = url.PathEscape(s.last.ID)
	if s.id == "" {
		return nil, a.Unanswered(ctx, call.Purpose, errors.New("its answer names no sandbox"))
	}
	return s, nil
}

func (s *sandbox) about(purpose, method, suffix string, body any) *hosted.Call {
	return s.call(purpose, method, s.url+"/sandbox/"+s.id+suffix, body)
}

func (s *sandbox) Ready(ctx context.Context) error {
	now := s.last
	for pauses := polling.Pauses(); now.State != "started"; {
		if slices.Contains([]string{"error", "build_failed", "stopped", "destroying", "destroyed"}, now.State) {
			return errdefs.Unavailablef("Daytona could not start the sandbox (%s); check the snapshot that {Image} names, or try again", s.Quote(now.State+" "+now.ErrorReason))
		}
		if err := retry.Sleep(ctx, pauses.NextBackOff()); err != nil {
			return err
		}
		if err := s.Do(ctx, s.about("describe the sandbox", http.MethodGet, "", nil), &now); err != nil {
			return err
		}
	}
	if now.AutoDestroyAt == "" {
		return errdefs.Unavailablef("Daytona gave the sandbox no lifetime, so a crash could leave it running; use a Daytona that knows ttlMinutes")
	}
	s.toolbox = strings.TrimRight(now.ToolboxProxyURL, "/") + "/" + s.id
	if s.Check(now.ToolboxProxyURL) != nil ||
		strings.HasPrefix(s.url, "https:") && !strings.HasPrefix(s.toolbox, "https:") {
		return errdefs.Unavailablef("Daytona puts the sandbox at %q, where Sable will not send the key; have the service give an https address", s.Quote(now.ToolboxProxyURL))
	}
	return s.blockNetwork(ctx)
}

// blockNetwork asks again for what Create did. That only notes the wish: it is
// carried out a moment later, and an account on a low tier keeps Daytona's own
// list of hosts. This route refuses such an account. It too may answer before the
// firewall has changed, which matters only to code that has no namespaces.
func (s *sandbox) blockNetwork(ctx context.Context) error {
	var now description
	err := s.Do(ctx, s.about("turn the sandbox's network off", http.MethodPost, "/network-settings", map[string]bool{"networkBlockAll": true}), &now)
	switch {
	case hosted.Status(err) == http.StatusBadRequest:
		return errdefs.Unavailablef("%w; move the account to a tier that allows it, or choose another {Backend}", err)
	case err == nil && !now.NetworkBlockAll:
		return errdefs.Unavailablef("Daytona did not turn the sandbox's network off; move the account to a tier that allows it, or choose another {Backend}")
	}
	return err
}

func (s *sandbox) Renew(ctx context.Context) error {
	return s.Do(ctx, s.about("renew the sandbox", http.MethodPost, "/ttl/"+strconv.Itoa(minutes), nil), nil)
}

func (s *sandbox) Upload(ctx context.Context, path string, content []byte) error {
	call := s.call("take the guest", http.MethodPost, s.toolbox+"/files/bulk-upload", nil)
	return s.Do(ctx, call.WithGuest(map[string]string{"files[0].path": path}, "files[0].file", content), nil)
}

// Delete waits while the sandbox is between two states, when Daytona refuses.
func (s *sandbox) Delete(ctx context.Context) error {
	conflict := func(err error) bool { return hosted.Status(err) == http.StatusConflict }
	return polling.While(ctx, conflict, func() error { return s.Do(ctx, s.about("delete the sandbox", http.MethodDelete, "", nil), nil) })
}
