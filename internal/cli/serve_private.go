package cli

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/apikeys"
	"github.com/sable/sable/internal/server/httpapi"
	"github.com/sable/sable/internal/server/service"
)

// localTenant labels the sandboxes of a private server, and of a batch, in the audit log.
const localTenant = "local"

// servePrivate serves the process that started this one, which can already do
// all that this one can. No stored key opens it, and no flag moves it off loopback.
//
// It prints one api.Private on stdout, and accepts only that key. When its stdin closes, it destroys its sandboxes
// and exits. The caller is the operator, so the defaults are those of `sable run`: not strict, no quotas, no idle
// limit and no lifetime. A request's limits and allow_hosts set values instead of narrowing them.
func servePrivate(cmd *cobra.Command) error {
	if cmd.Flags().NFlag() > 1 {
		return errors.New("--private takes no other flag; pass sandbox options in each request")
	}
	// Catching SIGINT, unlike ignoring it, is not inherited by the code.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	ignoreJobSignals()
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	ctx, ownerGone := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		ownerGone()
	}()

	return (&listenFlags{listen: anyLocalPort}).serveOwner(ctx, operate, false, func(url, key string) error {
		return printJSON(api.Private{URL: url, Key: key})
	})
}

// serveOwner serves only whoever learns from announce the key that is made for this run.
func (f *listenFlags) serveOwner(ctx context.Context, operator func(*config.Request) (*service.SandboxConfig, error), logOnly bool, announce func(url, key string) error) error {
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	at, err := f.open(log)
	if err != nil {
		return err
	}
	defer at.close()
	key := apikeys.Generate()
	if err := announce(at.url, key); err != nil {
		return fmt.Errorf("cannot print the server's address: %w", err)
	}
	authenticate := func(text string) (service.Caller, error) {
		if subtle.ConstantTimeCompare([]byte(text), []byte(key)) != 1 {
			return service.Caller{}, apikeys.ErrUnknown
		}
		return service.Caller{Tenant: localTenant, Admin: true}, nil
	}
	return at.serve(ctx, 0, httpapi.Options{Service: service.NewPrivate(operator, log), Logger: log, Authenticate: authenticate, LogOnly: logOnly})
}

// operate merges a request's options with their template, just as `sable run` does its flags, and then applies the rest of the request.
func operate(request *config.Request) (*service.SandboxConfig, error) {
	options := config.Options{TemplateName: request.Template}
	if err := options.Decode(request.Options); err != nil {
		return nil, err
	}
	options.SetRoot(request)
	if err := refuseScriptDeps(&options); err != nil && request.Script == nil {
		return nil, err
	}
	backend, spec, done, err := resolve(&options)
	if errors.Is(err, sable.ErrUnavailable) {
		return nil, err
	} else if err != nil {
		return nil, errdefs.Invalidf("%w", err)
	}
	b := &service.SandboxConfig{Template: cmp.Or(options.TemplateName, config.Default), Backend: backend, Spec: spec, Done: func() {
		if err := done(); err != nil {
			sayError(err)
		}
	}}
	b.Spec.Env = config.MergeEnv(spec.Env, request.Env)
	if request.AllowHosts != nil {
		b.Spec.Network.AllowHosts = request.AllowHosts
	}
	b.Spec.Network.LookupSecret = func(name string) string {
		if value, given := request.HostEnv[name]; given {
			return value
		}
		return os.Getenv(name)
	}
	if b.Limits, err = (config.Limits{Limits: spec.Limits}).With(request.Limits); err == nil {
		b.Limits.Limits, err = b.Limits.Resolve()
	}
	if err != nil {
		b.Done()
		return nil, err
	}
	return b, nil
}
