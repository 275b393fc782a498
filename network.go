package sable

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/sable/sable/internal/egress"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wall"
)

// Network is what the code may reach. The zero value allows nothing.
type Network struct {
	// AllowHosts holds rules such as pypi.org, *.example.com,
	// db.example.com:5432 and 10.0.0.0/24, and the presets @pypi, @npm and
	// @github. A rule with no port means 80 and 443.
	AllowHosts []string `json:"allow_hosts"`
	// AddHosts pins names to addresses, private ones included, as NAME:IP. The
	// name still needs a rule.
	AddHosts []string `json:"add_hosts"`
	// Secrets are each NAME@HOST[:PORT][,header=HEADER]. The code finds a
	// placeholder in $NAME. In Authorization or HEADER, on requests to HOST over
	// verified TLS, it is replaced with this process's own $NAME.
	Secrets []string `json:"secrets"`
	// MaxConnections caps the connections that are open at once. It defaults to 128.
	MaxConnections int `json:"max_connections"`
	// MaxTraffic caps the bytes sent and received in the sandbox's life. It
	// defaults to 10 GiB, and a negative value lifts it.
	MaxTraffic int64 `json:"max_traffic_bytes"`
}

// check refuses a back end that cannot give what n asks for.
func (n *Network) check(backend string, can wall.Capabilities) error {
	if can.Network || len(n.AllowHosts)+len(n.AddHosts)+len(n.Secrets) == 0 {
		return nil
	}
	return fault.Unsupportedf("the %s back end has no network; leave out --allow-host, --add-host and --secret, or choose another --backend", backend)
}

// outlet is a sandbox's way out.
type outlet struct {
	gateway *egress.Gateway
	policy  Network  // with its presets spelled out and its defaults filled in
	box     *Sandbox // set before the gateway serves

	// mu is read-locked while a decision is recorded, so that none which names
	// a call follows that call's result.
	mu    sync.RWMutex
	calls map[string]*connectionList // of the calls that are running, by ID
}

// newOutlet checks the spec's network, and adds to plan what a back end needs of it. adjust may be nil.
func newOutlet(spec *Spec, plan *wall.Plan, adjust func(*egress.Config)) (*outlet, error) {
	n := spec.Network
	o := &outlet{calls: map[string]*connectionList{}}
	config := egress.Config{
		Allow: n.AllowHosts, Pins: n.AddHosts, Secrets: n.Secrets,
		MaxConnections: n.MaxConnections, MaxBytes: n.MaxTraffic, Record: o.decided,
	}
	if adjust != nil {
		adjust(&config)
	}
	var err error
	if o.gateway, err = egress.New(config); err != nil {
		return nil, err
	}
	if err := o.checkEnv(spec.Env); err != nil {
		return nil, err
	}
	o.policy = Network{AddHosts: append([]string{}, n.AddHosts...), Secrets: append([]string{}, n.Secrets...)}
	o.policy.AllowHosts, o.policy.MaxConnections, o.policy.MaxTraffic = o.gateway.Effective()
	plan.Routes = o.gateway.Routes()
	return o, nil
}

func (o *outlet) checkEnv(env map[string]string) error {
	for _, name := range o.gateway.SecretNames() {
		if _, given := env[name]; given {
			return fault.Invalidf("%s is both a secret and a plain variable, which the code could read; leave out -e %[1]s", name)
		}
	}
	return nil
}

// relayConfig is nil where there can be no relay. Elsewhere there is one even
// with no rules, so that a denial can name its host.
func (o *outlet) relayConfig() json.RawMessage {
	if !o.box.can.Network {
		return nil
	}
	config, _ := json.Marshal(o.gateway.Guest()) // its types cannot fail
	return config
}

func (o *outlet) decided(d egress.Decision) error {
	o.mu.RLock()
	defer o.mu.RUnlock()
	event := &Event{Kind: EventNetwork, Connection: new(connection(d))}
	// The host cannot tell which process asked, so every running call is told.
	for id, list := range o.calls {
		if list.add(d); len(o.calls) == 1 {
			event.CallID = id
		}
	}
	err := o.box.record(context.Background(), event)
	if err != nil {
		// The code may end of itself before the sandbox has been destroyed.
		for _, list := range o.calls {
			list.fail(err)
		}
	}
	return err
}

// watch adds each decision to list until unwatch.
func (o *outlet) watch(callID string, list *connectionList) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.calls[callID] = list
}

func (o *outlet) unwatch(callID string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.calls, callID)
}
