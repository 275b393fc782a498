package main

import (
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/keys"
	"github.com/sable/sable/internal/server"
	"github.com/sable/sable/internal/service"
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
			ctx := interruptible(cmd.Context())
			log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
			at, err := flags.open(log)
			if err != nil {
				return err
			}
			defer at.close()
			// No browser is started, since every user could read the key in its arguments.
			key := keys.Generate()
			if _, err := fmt.Printf("%s/#key=%s\n", at.url, key); err != nil {
				return fmt.Errorf("cannot print the console's address: %w", err)
			}
			say("open that address in a browser, and keep it to yourself; Ctrl-C ends the console")
			noSandboxes := service.NewPrivate(func(*api.Setup) (*service.Blueprint, error) {
				return nil, api.Forbidden.Errorf("this server only shows the audit log; use `sable serve`")
			}, log)
			return at.serve(ctx, 0, server.Options{Service: noSandboxes, Logger: log, Authenticate: onlyKey(key), LogOnly: true})
		},
	}
	cmd.Flags().StringVar(&flags.listen, "listen", anyLocalPort, "the `address`, which must be on loopback; port 0 is any that is free")
	return cmd
}
