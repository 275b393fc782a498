package guest

import (
	"encoding/json"
	"fmt"

	"github.com/sable/sable/internal/relay"
	"github.com/sable/sable/internal/relay/link"
)

// startRelay opens the code's way to the host's gateway, if the host has one.
// It runs before any code, which could otherwise take its ports, and it lasts
// as long as the guest.
func (g *guest) startRelay() error {
	if len(g.config.Relay) == 0 {
		return nil
	}
	var config link.Config
	if err := json.Unmarshal(g.config.Relay, &config); err != nil {
		return fmt.Errorf("reading the relay's configuration: %w", err)
	}
	config.Shared = g.config.SharedLoopback
	if files := relay.TrustFiles(config); files != nil {
		if err := g.runtime.edit(func() error { return g.runtime.write(link.TrustDir, files) }); err != nil {
			return fmt.Errorf("storing the sandbox's certificates: %w", err)
		}
	}
	_, err := relay.Start(config, g.session.Open)
	return err
}
