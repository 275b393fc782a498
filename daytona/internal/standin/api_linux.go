// Package standin is a server of the part of Daytona's API that the back end
// uses, for tests. Each sandbox is a container of this machine's, with a daemon in
// it that really runs the commands. It needs root.
package standin

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The keys of its accounts.
const (
	Key        = "dtn_ordinary"
	LowTierKey = "dtn_low_tier" // may not choose its sandboxes' network
	FullKey    = "dtn_full"     // is at its quota
)

// Server is an http.Handler whose API is at /api.
type Server struct {
	routes http.ServeMux

	mu        sync.Mutex // guards every sandbox's description too
	sandboxes map[string]*sandbox
}

// description has the fields that the API's schema requires, and those of the lifetime.
type description struct {
	ID              string            `json:"id"`
	Organization    string            `json:"organizationId"`
	Name            string            `json:"name"`
	Snapshot        string            `json:"snapshot"`
	User            string            `json:"user"`
	Env             map[string]string `json:"env"`
	Labels          map[string]string `json:"labels"`
	Public          bool              `json:"public"`
	NetworkBlockAll bool              `json:"networkBlockAll"`
	KVM             bool              `json:"kvm"`
	Target          string            `json:"target"`
	CPU             int               `json:"cpu"`
	GPU             int               `json:"gpu"`
	Memory          int               `json:"memory"`
	Disk            int               `json:"disk"`
	State           string            `json:"state"`
	ErrorReason     string            `json:"errorReason,omitempty"`
	AutoDestroyAt   time.Time         `json:"autoDestroyAt,omitzero"`
	ToolboxProxyURL string            `json:"toolboxProxyUrl"`
}

type sandbox struct {
	description
	container *container
	expiry    *time.Timer
	// watchers counts the connections to its terminals, and watched says that there has been one.
	watchers int
	watched  bool
}

// New returns a server with no sandboxes.
func New() *Server {
	s := &Server{sandboxes: map[string]*sandbox{}}
	s.routes.HandleFunc("POST /api/sandbox", s.create)
	s.routes.HandleFunc("GET /api/sandbox/{id}", s.about(func(*sandbox, *http.Request) string { return "" }))
	s.routes.HandleFunc("POST /api/sandbox/{id}/ttl/{minutes}", s.about(s.setTTL))
	s.routes.HandleFunc("POST /api/sandbox/{id}/network-settings", s.about(setNetwork))
	s.routes.HandleFunc("DELETE /api/sandbox/{id}", s.delete)
	s.routes.HandleFunc("/toolbox/{id}/", s.toolbox)
	return s
}

func key(r *http.Request) string { return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if key := key(r); key != Key && key != LowTierKey && key != FullKey {
		refuse(w, http.StatusUnauthorized, "Invalid credentials")
		return
	}
	s.routes.ServeHTTP(w, r)
}

func answer(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func refuse(w http.ResponseWriter, status int, message string) {
	answer(w, status, map[string]any{"statusCode": status, "error": http.StatusText(status), "message": message})
}

// find takes an id or a name. The caller holds mu.
func (s *Server) find(idOrName string) *sandbox {
	for _, b := range s.sandboxes {
		if b.ID == idOrName || b.Name == idOrName {
			return b
		}
	}
	return nil
}

// create answers before the sandbox has started, as Daytona may.
func (s *Server) create(w http.ResponseWriter, r *http.Request) {
	var order struct {
		Name, Snapshot, Target  string
		Labels                  map[string]string
		Public, NetworkBlockAll bool
		TTLMinutes              int
	}
	err := json.NewDecoder(r.Body).Decode(&order)
	id, snapshot := strings.ToLower(rand.Text()), cmp.Or(order.Snapshot, Usual)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch _, known := snapshots[snapshot]; {
	case err != nil:
		refuse(w, http.StatusBadRequest, err.Error())
	case !known:
		refuse(w, http.StatusBadRequest, "Snapshot "+snapshot+" not found")
	case key(r) == FullKey:
		refuse(w, http.StatusBadRequest, "Total CPU limit exceeded. Maximum allowed: 10.")
	case s.find(order.Name) != nil:
		refuse(w, http.StatusConflict, "Sandbox with name "+order.Name+" already exists")
	default:
		b := &sandbox{container: &container{id: id, snapshot: snapshot, started: make(chan struct{})}, description: description{
			ID: id, Organization: "tests", Name: cmp.Or(order.Name, id), Snapshot: snapshot, User: user, Env: map[string]string{}, Labels: map[string]string{},
			Public: order.Public, NetworkBlockAll: order.NetworkBlockAll, Target: cmp.Or(order.Target, "us"), CPU: cpus, Memory: gibibytes, Disk: 3,
			State: "creating", ToolboxProxyURL: "http://" + cmp.Or(r.Header.Get("X-Forwarded-Host"), r.Host) + "/toolbox",
		}}
		s.sandboxes[id] = b
		s.endIn(b, time.Duration(order.TTLMinutes)*time.Minute)
		answer(w, http.StatusOK, b.description)
		go s.start(b)
	}
}

func (s *Server) start(b *sandbox) {
	err := b.container.start()
	s.mu.Lock()
	defer s.mu.Unlock()
	b.State = "started"
	if err != nil {
		b.State, b.ErrorReason = "error", err.Error()
	}
}

// endIn takes 0 for never. The caller holds mu.
func (s *Server) endIn(b *sandbox, left time.Duration) {
	b.AutoDestroyAt = (time.Time{})
	if b.expiry != nil {
		b.expiry.Stop()
	}
	if left > 0 {
		b.AutoDestroyAt, b.expiry = time.Now().Add(left), time.AfterFunc(left, func() { _ = s.Destroy(b.ID) })
	}
}

// about makes a handler of a change to a sandbox, which returns why it is refused, or "".
func (s *Server) about(change func(*sandbox, *http.Request) string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if b := s.find(r.PathValue("id")); b == nil {
			refuse(w, http.StatusNotFound, "Sandbox with ID or name "+r.PathValue("id")+" not found")
		} else if why := change(b, r); why != "" {
			refuse(w, http.StatusBadRequest, why)
		} else {
			answer(w, http.StatusOK, b.description)
		}
	}
}

func (s *Server) setTTL(b *sandbox, r *http.Request) string {
	minutes, err := strconv.ParseUint(r.PathValue("minutes"), 10, 16)
	if err != nil {
		return "TTL must be a whole number of minutes"
	}
	s.endIn(b, time.Duration(minutes)*time.Minute)
	return ""
}

// setNetwork only notes the wish: no container here ever has a network.
func setNetwork(b *sandbox, r *http.Request) string {
	var settings struct{ NetworkBlockAll *bool }
	switch err := json.NewDecoder(r.Body).Decode(&settings); {
	case key(r) == LowTierKey:
		return "Network access is restricted and cannot be overridden at the sandbox level"
	case err != nil || settings.NetworkBlockAll == nil:
		return "networkBlockAll must be provided"
	}
	b.NetworkBlockAll = *settings.NetworkBlockAll
	return ""
}

func (s *Server) delete(w http.ResponseWriter, r *http.Request) {
	last, found := s.describe(r.PathValue("id"))
	if !found {
		refuse(w, http.StatusNotFound, "Sandbox not found")
	} else if last.State == "creating" {
		refuse(w, http.StatusConflict, "Sandbox state change in progress")
	} else if err := s.Destroy(last.ID); err != nil {
		refuse(w, http.StatusInternalServerError, err.Error())
	} else {
		last.State = "destroyed"
		answer(w, http.StatusOK, last)
	}
}

func (s *Server) toolbox(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	b := s.sandboxes[r.PathValue("id")]
	running := b != nil && b.State == "started"
	s.mu.Unlock()
	if !running {
		refuse(w, http.StatusNotFound, "Sandbox not found")
		return
	}
	if r.Header.Get("Upgrade") != "" {
		s.watch(b, 1)
		defer s.watch(b, -1)
	}
	http.StripPrefix("/toolbox/"+b.container.id, b.container.daemon).ServeHTTP(w, r)
}

func (s *Server) watch(b *sandbox, change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b.watchers, b.watched = b.watchers+change, true
}

func (s *Server) describe(idOrName string) (now description, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.find(idOrName); b != nil {
		return b.description, true
	}
	return now, false
}

// End says when a sandbox will be destroyed. The time is zero if it has no lifetime.
func (s *Server) End(name string) (at time.Time, found bool) {
	now, found := s.describe(name)
	return now.AutoDestroyAt, found
}

// Hasten has the rest of a sandbox's lifetime pass at once, if it has one and its terminal has been left.
func (s *Server) Hasten(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.find(name); b != nil && b.watched && b.watchers == 0 && !b.AutoDestroyAt.IsZero() {
		s.endIn(b, 1)
	}
}

// Destroy returns when nothing is left of a sandbox.
func (s *Server) Destroy(idOrName string) error {
	s.mu.Lock()
	b := s.find(idOrName)
	s.mu.Unlock()
	if b == nil {
		return nil
	}
	err := b.container.remove()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endIn(b, 0)
	delete(s.sandboxes, b.ID)
	return err
}

// Close destroys every sandbox.
func (s *Server) Close() (err error) {
	s.mu.Lock()
	ids := slices.Collect(maps.Keys(s.sandboxes))
	s.mu.Unlock()
	for _, id := range ids {
		err = errors.Join(err, s.Destroy(id))
	}
	return err
}
