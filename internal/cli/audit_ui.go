package cli

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/service"
)

func newAuditUI() *cobra.Command {
	flags := listenFlags{proxyListen: "off"}
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Browse the log in a web page",
		Long: `Serve the console for this user's audit log, and print its address. The address holds
a key that is made for this run, without which the page shows nothing. Ctrl-C ends it.`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			host, _, _ := net.SplitHostPort(flags.listen)
			if address, _ := netip.ParseAddr(host); !address.IsLoopback() && host != "localhost" {
				return fmt.Errorf("%q is not on loopback; give --listen one such as 127.0.0.1:7412, and reach it from elsewhere with `ssh -L`", flags.listen)
			}
			noSandboxes := func(*config.Request) (*service.SandboxConfig, error) {
				return nil, api.Forbidden.Errorf("this server only shows the audit log; use `sable serve`")
			}
			// No browser is started, since every user could read the key in its arguments.
			return flags.serveOwner(interruptible(cmd.Context()), noSandboxes, true, func(url, key string) error {
				_, err := fmt.Printf("%s/#key=%s\n", url, key)
				say("open that address in a browser, and keep it to yourself; Ctrl-C ends the console")
				return err
			})
		},
	}
	cmd.Flags().StringVar(&flags.listen, "listen", anyLocalPort, "the `address`, which must be on loopback; port 0 is any that is free")
	return cmd
}
