package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/apikeys"
	"github.com/sable/sable/internal/server/httpapi"
	"github.com/sable/sable/internal/server/service"
)

// finalAnswers is how long the calls that a shutdown killed get to send their answers.
const finalAnswers = 2 * time.Second

type serveFlags struct {
	listenFlags
	options   config.Options // only the config and the audit log's
	strict    bool
	drain     time.Duration
	logFormat string
	logLevel  slog.Level
	private   bool
}

func newServe() *cobra.Command {
	f := serveFlags{drain: 30 * time.Second}
	cmd := &cobra.Command{
		Use:   "serve [flags]",
		Short: "Serve sandboxes to many tenants over HTTP and MCP",
		Long: `Serve sandboxes over HTTP and MCP. Each request needs a key from "sable key create",
and can only name and narrow one of the config's templates. SIGTERM or SIGINT lets
requests in progress finish, and then destroys every sandbox.`,
		Example: `  sable serve
  sable serve --config sable.yaml --listen :7411 --tls-cert cert.pem --tls-key key.pem`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.private {
				return servePrivate(cmd)
			}
			return f.serve(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	addFlags(cmd, &f.options, named("config"))
	f.register(flags)
	flags.BoolVar(&f.strict, "strict", true, "refuse a sandbox in which nothing beyond the code's reach bounds a resource, unless its template says otherwise")
	flags.Var(config.Time(&f.drain), "drain-timeout", "how long requests may run on after SIGTERM")
	flags.StringVar(&f.logFormat, "log-format", "text", "the `format` of the log on stderr: text or json")
	flags.TextVar(&f.logLevel, "log-level", slog.LevelInfo, "the least `level` that is logged: debug, info, warn or error")
	addFlags(cmd, &f.options, choosesAudit)
	flags.BoolVar(&f.private, "private", false, "be the Python SDK's own server")
	_ = flags.MarkHidden("private")
	return cmd
}

func (f *serveFlags) logger() (*slog.Logger, error) {
	options := &slog.HandlerOptions{Level: f.logLevel}
	switch f.logFormat {
	case "text":
		return slog.New(slog.NewTextHandler(os.Stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, options)), nil
	}
	return nil, fmt.Errorf("%q is not a log format; give --log-format text or --log-format json", f.logFormat)
}

func (f *serveFlags) serve(ctx context.Context) (err error) {
	ctx = interruptible(ctx)
	log, err := f.logger()
	if err != nil {
		return err
	}
	cfg, err := config.Load(f.options.ConfigFile)
	if err != nil {
		return err
	}
	store, err := apikeys.Open()
	if err != nil {
		return err
	}
	at, err := f.open(log)
	if err != nil {
		return err
	}
	defer at.close()
	recorder, closeLog, err := openRecorder(&f.options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeLog()) }()
	backend := func(t *config.Template) (sable.Backend, error) { return backendFor(&t.Options) }
	options := service.Options{Config: cfg, Backend: backend, Strict: f.strict, Recorder: recorder, Logger: log}
	known, _ := store.List()
	for _, key := range known {
		options.Tenants = append(options.Tenants, key.Tenant)
	}
	svc, err := service.New(ctx, options)
	if err != nil {
		return err
	}
	if len(known) == 0 {
		log.Warn("there are no keys yet, so every request is refused; make one with `sable key create --tenant NAME`")
	}
	return at.serve(ctx, f.drain, httpapi.Options{Service: svc, Logger: log, Authenticate: func(text string) (service.Caller, error) {
		key, err := store.Check(text)
		return service.Caller{Tenant: key.Tenant, Admin: key.Admin, Key: key.ID}, err
	}})
}

// serve answers until ctx ends, drains, and closes options.Service.
func (at *listeners) serve(ctx context.Context, drain time.Duration, options httpapi.Options) error {
	svc, log := options.Service, options.Logger
	options.Hosts, options.ProxyURL, options.ProxyDirect = at.hosts, at.proxyURL, at.proxyDirect
	handler, err := httpapi.New(options)
	if err != nil {
		return errors.Join(err, svc.Close())
	}
	api, proxy := handler.HTTP(handler), handler.HTTP(handler.Proxy())
	failed := make(chan error, 2)
	start := func(s *http.Server, l net.Listener) { failed <- s.Serve(l) }
	go start(api, at.api)
	if at.proxy != nil {
		go start(proxy, at.proxy)
	}
	log.Info("listening", "url", at.url, "proxy", at.proxyURL)
	select {
	case <-ctx.Done():
	case err = <-failed:
	}

	log.Info("draining", "timeout", drain.String())
	svc.Drain()
	shutDown(drain, api)
	err = errors.Join(err, svc.Close(), handler.Close())
	shutDown(finalAnswers, api, proxy)
	api.Close()
	proxy.Close()
	log.Info("stopped")
	return err
}

// shutDown stops listening, and waits up to limit for the requests in progress.
func shutDown(limit time.Duration, servers ...*http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	var all sync.WaitGroup
	for _, s := range servers {
		all.Go(func() { _ = s.Shutdown(ctx) })
	}
	all.Wait()
}
