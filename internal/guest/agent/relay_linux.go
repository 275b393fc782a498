package agent

import (
	"encoding/json"
	"fmt"

	"github.com/sable/sable/internal/guest/netproxy"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

// startRelay starts the resolver and the proxy through which the code reaches the host's gateway, if there is one. It runs
// before any code, which could otherwise take its ports, and it lasts as long as the guest.
func (g *guest) startRelay() error {
	if len(g.config.Relay) == 0 {
		return nil
	}
	var config egressmsg.Config
	if err := json.Unmarshal(g.config.Relay, &config); err != nil {
		return fmt.Errorf("reading the relay's configuration: %w", err)
	}
	config.Shared = g.config.SharedLoopback
	if files := netproxy.TrustFiles(config); files != nil {
		files[egressmsg.JavaFile] = javaStore(files[egressmsg.BundleFile])
		if err := g.runtime.edit(func() error { return g.runtime.write(egressmsg.TrustDir, files) }); err != nil {
			return fmt.Errorf("storing the sandbox's certificates: %w", err)
		}
	}
	relay, err := netproxy.Start(config, g.session.Open)
	if err != nil {
		return err
	}
	g.relay = relay
	return nil
}

func (g *guest) setRules(relay json.RawMessage) error {
	var config egressmsg.Config
	if g.relay == nil || json.Unmarshal(relay, &config) != nil {
		return protocol.ErrProtocol
	}
	g.relay.SetRules(config)
	return nil
}
