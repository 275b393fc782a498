package sable

import (
	"context"
	"encoding/json"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/protocol"
)

// Network is what the code may reach. The zero value allows nothing.
type Network struct {
	// AllowHosts holds rules such as pypi.org, *.example.com,
	// db.example.com:5432 and 10.0.0.0/24, and the presets @pypi, @npm, @go, @crates,
	// @maven, @apt and @github. A rule with no port means 80 and 443.
	// @internet is every public host on every port, and !203.0.113.0/24 takes a range away.
	AllowHosts []string `json:"allow_hosts"`
	// MaxHosts holds the rules within which AllowHosts must lie, at the start and in
	// [Sandbox.SetNetwork]. It defaults to AllowHosts. A [Policy] has it only if they differ.
	MaxHosts []string `json:"max_hosts,omitempty"`
	// AddHosts pins names to addresses, private ones included, as NAME:IP. The
	// name still needs a rule.
	AddHosts []string `json:"add_hosts"`
	// Secrets are each NAME@HOST[:PORT][,header=HEADER]. The code finds a
	// placeholder in $NAME. In Authorization or HEADER, on requests to HOST over
	// verified TLS, it is replaced with the secret's value.
	Secrets []string `json:"secrets"`
	// LookupSecret returns the value of the secret NAME when the sandbox starts, or ""
	// if there is none. It defaults to [os.Getenv]. A spec that has both it and
	// Secrets never gets a sandbox that waits in a [Pool], since that could hold other values.
	LookupSecret func(name string) string `json:"-"`
	// MaxConnections caps the connections that are open at once. It defaults to 128.
	MaxConnections int `json:"max_connections"`
	// MaxTraffic caps the bytes sent and received in the sandbox's life. It
	// defaults to 10 GiB, and a negative value lifts it.
	MaxTraffic int64 `json:"max_traffic_bytes"`
}

// getenv gives the gateway the secrets from LookupSecret, and its own settings, such as HTTPS_PROXY, from the environment.
func (n *Network) getenv(name string) string {
	if slices.ContainsFunc(n.Secrets, func(secret string) bool { return strings.HasPrefix(secret, name+"@") }) {
		return n.LookupSecret(name)
	}
	return os.Getenv(name)
}

// mayReach reports whether the sandbox has a rule, or can be given one.
func (n *Network) mayReach() bool { return len(n.AllowHosts)+len(n.MaxHosts) > 0 }

// check refuses a back end that cannot give what n asks for.
func (n *Network) check(backend string, can backend.Capabilities) error {
	if can.Network || !n.mayReach() && len(n.AddHosts)+len(n.Secrets) == 0 {
		return nil
	}
	return errdefs.Unsupportedf("the %s back end has no network; leave out {Network.AllowHosts}, {Network.AddHosts} and {Network.Secrets}, or choose another {Backend}", backend)
}

// sandboxEgress is a sandbox's gateway to the network, with the calls that are told of its decisions.
type sandboxEgress struct {
	gateway *egress.Gateway
	sandbox *Sandbox // set before the gateway serves

	changing sync.Mutex // held through a SetNetwork

	// mu is read-locked while a decision is recorded, so that none which names
	// a call follows that call's result.
	mu    sync.RWMutex
	calls map[string]*egress.DecisionList // of the calls that are running, by ID
}

// newSandboxEgress checks the spec's network, and adds to plan what a back end needs of it. adjust may be nil.
func newSandboxEgress(spec *Spec, plan *backend.Plan, adjust func(*egress.Config)) (*sandboxEgress, error) {
	n := spec.Network
	e := &sandboxEgress{calls: map[string]*egress.DecisionList{}}
	config := egress.Config{
		Allow: n.AllowHosts, Most: n.MaxHosts, Pins: n.AddHosts, Secrets: n.Secrets,
		MaxConnections: n.MaxConnections, MaxBytes: n.MaxTraffic, Record: e.decided,
	}
	if n.LookupSecret != nil {
		config.Getenv = n.getenv
	}
	if adjust != nil {
		adjust(&config)
	}
	var err error
	if e.gateway, err = egress.New(config); err != nil {
		return nil, err
	}
	if err := e.checkEnv(spec.Env); err != nil {
		return nil, err
	}
	plan.Routes = e.gateway.Routes()
	return e, nil
}

func (e *sandboxEgress) checkEnv(env map[string]string) error {
	for _, name := range e.gateway.SecretNames() {
		if _, given := env[name]; given {
			return errdefs.Invalidf("%s is both a secret and a plain variable, which the code could read; leave out {Env} %[1]s", name)
		}
	}
	return nil
}

// relayConfig is nil where there can be no relay. Elsewhere there is one even
// with no rules, so that a denial can name its host.
func (e *sandboxEgress) relayConfig() json.RawMessage {
	if !e.sandbox.can.Network {
		return nil
	}
	config, _ := json.Marshal(e.gateway.Guest()) // its types cannot fail
	return config
}

// serve lets the sandbox reach the gateway.
func (e *sandboxEgress) serve() {
	go e.gateway.Serve(e.sandbox.guest.Accept)
	if dials := e.sandbox.info.Dials; dials != nil {
		go dials.Serve(e.dialled)
	}
}

// dialled leaves an address to the guest, which knows the name that it may stand in for.
func (e *sandboxEgress) dialled(to netip.AddrPort) {
	_ = e.sandbox.guest.Ask(context.Background(), &protocol.Request{Op: protocol.OpDialled, Address: to}, nil) // fails only if the sandbox has gone
}

// settle returns when the running calls have been told of all that the code has dialled.
func (e *sandboxEgress) settle() {
	if dials := e.sandbox.info.Dials; dials != nil {
		dials.Flush(e.dialled)
	}
}

func (e *sandboxEgress) decided(d egress.Decision) error {
	e.mu.RLock()
	defer e.mu.RUnlock()
	event := &Event{Kind: EventNetwork, Connection: new(connection(d))}
	// The host cannot tell which process asked, so every running call is told.
	for id, list := range e.calls {
		list.Add(d)
		if len(e.calls) == 1 {
			event.CallID = id
		}
	}
	err := e.sandbox.record(context.Background(), event)
	if err != nil {
		// The code may end of itself before the sandbox has been destroyed.
		for _, list := range e.calls {
			list.Fail(err)
		}
	}
	return err
}

// watch adds each decision to list until unwatch.
func (e *sandboxEgress) watch(callID string, list *egress.DecisionList) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.calls[callID] = list
}

func (e *sandboxEgress) unwatch(callID string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.calls, callID)
}
