package agent

import (
	"fmt"
	"os"
	"path"
)

// aptStaysRoot keeps apt from fetching as its own user. It checks that it has become that one, which with one id it has not.
const aptStaysRoot = "APT::Sandbox::User \"root\";\n"

// fitToOneID sets up what seccomp.OneID cannot fake.
func (g *guest) fitToOneID() error {
	const settings, name = "/etc/apt/apt.conf.d", "apt.conf"
	if g.config.Root == nil || !g.config.OneID {
		return nil
	}
	if _, err := os.Stat(settings); err != nil {
		return nil //nolint:nilerr // the image has no apt
	}
	if err := g.runtime.edit(func() error { return g.runtime.root.WriteFile(name, []byte(aptStaysRoot), 0o444) }); err != nil {
		return fmt.Errorf("storing apt's settings in the sandbox: %w", err)
	}
	g.link(path.Join(g.config.Runtime, name), settings+"/00sable", false)
	return nil
}
