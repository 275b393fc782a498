package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/sable/sable/internal/backend/hosted"
	"github.com/sable/sable/internal/base/errdefs"
)

// nameKey is the entry of a sandbox's metadata that holds CreateParams.Name.
const nameKey = "sable"

// account is a hosted.Vendor.
type account struct {
	*hosted.Client
	url, sandboxURL, domain string
}

// sandbox is a hosted.Machine.
type sandbox struct {
	*account
	access
	lifetime int // seconds
	pid      int // of the guest, once it has started
}

// access is the answer to create and connect.
type access struct {
	ID     string `json:"sandboxID"`
	Token  string `json:"envdAccessToken"`
	Domain string `json:"domain"`
}

func (a *account) call(purpose, method, path string, body any) *hosted.Call {
	return &hosted.Call{Purpose: purpose, Method: method, URL: a.url + path, Body: body, Header: http.Header{"X-Api-Key": {a.Key()}}}
}

func seconds(params *hosted.CreateParams) int { return int(params.Lifetime / time.Second) }

func (a *account) Create(ctx context.Context, params *hosted.CreateParams) (hosted.Machine, error) {
	body := map[string]any{
		"templateID": params.Image, "timeout": seconds(params), "autoPause": false, "metadata": map[string]string{nameKey: params.Name},
		"allow_internet_access": false, "network": map[string]bool{"allowPublicTraffic": false},
	}
	const purpose = "create a sandbox"
	call := a.call(purpose, http.MethodPost, "/v2/sandboxes", body)
	call.Header.Set("Idempotency-Key", params.Name)
	call.Once = true
	machine, err := a.fetch(ctx, call, params)
	if !noSuchRoute(err) {
		return machine, err
	}
	body["secure"] = true // which /v2 takes for granted
	call = a.call(purpose, http.MethodPost, "/sandboxes", body)
	call.Once = true
	return a.fetch(ctx, call, params)
}

// noSuchRoute detects a server from before create and connect moved to /v2, as one built from E2B's source may be.
func noSuchRoute(err error) bool {
	refusal, ok := errors.AsType[*hosted.Failure](err)
	return ok && (refusal.Status == http.StatusNotFound || refusal.Status == http.StatusMethodNotAllowed) && !refusal.Says(hosted.BadImage)
}

// Find checks the metadata itself, since a server that ignored the filter would list others' sandboxes.
func (a *account) Find(ctx context.Context, params *hosted.CreateParams) (hosted.Machine, error) {
	var listed []struct {
		ID       string            `json:"sandboxID"`
		Metadata map[string]string `json:"metadata"`
	}
	const purpose = "find a sandbox"
	if err := a.Do(ctx, a.call(purpose, http.MethodGet, "/v2/sandboxes?metadata="+url.QueryEscape(nameKey+"="+params.Name), nil), &listed); err != nil {
		return nil, err
	}
	for _, found := range listed {
		if found.Metadata[nameKey] != params.Name {
			continue
		}
		connect, body := "/sandboxes/"+url.PathEscape(found.ID)+"/connect", map[string]int{"timeout": seconds(params)}
		machine, err := a.fetch(ctx, a.call(purpose, http.MethodPost, "/v2"+connect, body), params)
		if noSuchRoute(err) {
			return a.fetch(ctx, a.call(purpose, http.MethodPost, connect, body), params)
		}
		return machine, err
	}
	return nil, nil
}

func (a *account) fetch(ctx context.Context, call *hosted.Call, params *hosted.CreateParams) (hosted.Machine, error) {
	s := &sandbox{account: a, lifetime: seconds(params)}
	if err := a.Do(ctx, call, &s.access); err != nil {
		return nil, err
	}
	if s.ID == "" {
		return nil, a.Unanswered(ctx, call.Purpose, errors.New("its answer names no sandbox"))
	}
	return s, nil
}

func (s *sandbox) about(purpose, method, suffix string, body any) *hosted.Call {
	return s.call(purpose, method, "/sandboxes/"+url.PathEscape(s.ID)+suffix, body)
}

func (s *sandbox) Ready(ctx context.Context) error {
	var detail struct {
		EndAt               string `json:"endAt"`
		AllowInternetAccess *bool  `json:"allowInternetAccess"`
		Network             struct {
			AllowOut []string `json:"allowOut"`
		} `json:"network"`
	}
	switch err := s.Do(ctx, s.about("describe the sandbox", http.MethodGet, "", nil), &detail); {
	case err != nil:
		return err
	case detail.AllowInternetAccess == nil || *detail.AllowInternetAccess || len(detail.Network.AllowOut) > 0:
		return errdefs.Unavailablef("E2B did not turn the sandbox's network off; use an account that allows it, or choose another {Backend}")
	case detail.EndAt == "":
		return errdefs.Unavailablef("E2B gave the sandbox no lifetime, so a crash could leave it running; check E2B_API_URL")
	case s.Token == "":
		return errdefs.Unavailablef("E2B gave the sandbox no access token, so anyone could run commands there; rebuild the template")
	case cmp.Or(s.sandboxURL, s.Domain, s.domain) == "":
		return errdefs.Unavailablef("the server at E2B_API_URL does not say where its sandboxes are; set E2B_SANDBOX_URL or E2B_DOMAIN")
	}
	return nil
}

func (s *sandbox) Renew(ctx context.Context) error {
	return s.Do(ctx, s.about("renew the sandbox", http.MethodPost, "/timeout", map[string]int{"timeout": s.lifetime}), nil)
}

func (s *sandbox) Delete(ctx context.Context) error {
	return s.Do(ctx, s.about("delete the sandbox", http.MethodDelete, "", nil), nil)
}
