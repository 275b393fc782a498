package main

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
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inner"
	"github.com/sable/sable/internal/keys"
	"github.com/sable/sable/internal/server"
	"github.com/sable/sable/internal/service"
)

// localTenant labels the sandboxes of a private server, and of a batch, in the audit log.
const localTenant = "local"

// servePrivate serves the process that started this one, which can already do
// all that this one can. No stored key opens it, and no flag moves it off loopback.
func servePrivate(cmd *cobra.Command) error {
	if cmd.Flags().NFlag() > 1 {
		return errors.New("--private takes no other flag; pass sandbox flags in each request")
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

	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	at, err := (&listenFlags{listen: anyLocalPort}).open(log)
	if err != nil {
		return err
	}
	defer at.close()
	key := keys.Generate()
	if err := printJSON(api.Private{URL: at.url, Key: key}); err != nil {
		return fmt.Errorf("cannot print the server's address: %w", err)
	}
	return at.serve(ctx, 0, server.Options{Service: service.NewPrivate(operate, log), Logger: log, Authenticate: onlyKey(key)})
}

// onlyKey takes that key for the operator's, and knows no other.
func onlyKey(key string) func(string) (service.Caller, error) {
	return func(text string) (service.Caller, error) {
		if subtle.ConstantTimeCompare([]byte(text), []byte(key)) != 1 {
			return service.Caller{}, keys.ErrUnknown
		}
		return service.Caller{Tenant: localTenant, Admin: true}, nil
	}
}

// operate reads a request's flags just as `sable run` would, and lays the rest of the request over them.
func operate(setup *api.Setup) (*service.Blueprint, error) {
	var flags sandboxFlags
	cmd := &cobra.Command{}
	cmd.SetErr(io.Discard)
	flags.register(cmd)
	flags.template = setup.Template
	if err := cmp.Or(cmd.ParseFlags(setup.Flags), refuseEmpty(cmd.Flags())); err != nil {
		return nil, fault.Invalidf("%w", err)
	}
	if rest := cmd.Flags().Args(); len(rest) > 0 {
		return nil, fault.Invalidf("%q is not a flag; write each as --name=value", rest[0])
	}
	if err := refuseScriptDeps(cmd.Flags()); err != nil && setup.Script == nil {
		return nil, fault.Invalidf("%w", err)
	}
	backend, spec, done, err := flags.resolve(cmd)
	if errors.Is(err, sable.ErrUnavailable) {
		return nil, err
	} else if err != nil {
		return nil, fault.Invalidf("%w", err)
	}
	b := &service.Blueprint{Template: flags.template, Backend: backend, Spec: spec, Done: func() {
		if err := done(); err != nil {
			say(err.Error())
		}
	}}
	fill(&b.Template, config.Default)
	b.Spec.Env = service.MergeEnv(spec.Env, setup.Env)
	if setup.AllowHosts != nil {
		b.Spec.Network.AllowHosts = setup.AllowHosts
	}
	if len(spec.Network.Secrets) > 0 {
		b.Open = openWith(setup.HostEnv)
	}
	if b.Limits, err = (config.Limits{Limits: spec.Limits}).With(setup.Limits); err == nil {
		b.Limits.Limits, err = inner.ResolveLimits(b.Limits.Limits)
	}
	if err != nil {
		b.Done()
		return nil, err
	}
	return b, nil
}

// secretEnv is held while the environment holds one sandbox's secrets.
var secretEnv sync.Mutex

// openWith opens a sandbox whose secrets have these values. The library reads them from the environment.
func openWith(values map[string]string) func(context.Context, sable.Backend, sable.Spec) (*sable.Sandbox, error) {
	return func(ctx context.Context, backend sable.Backend, spec sable.Spec) (*sable.Sandbox, error) {
		secretEnv.Lock()
		defer secretEnv.Unlock()
		for _, secret := range spec.Network.Secrets {
			name := config.SecretName(secret)
			value, given := values[name]
			if !given {
				continue
			}
			if old, was := os.LookupEnv(name); was {
				defer os.Setenv(name, old)
			} else {
				defer os.Unsetenv(name)
			}
			if os.Setenv(name, value) != nil {
				return nil, fault.Invalidf("a secret's name or value holds a NUL byte or is empty; correct it")
			}
		}
		return sable.Open(ctx, backend, spec)
	}
}
