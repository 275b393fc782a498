package sable

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

// stepSandbox serves one step of a build.
type stepSandbox struct {
	*Sandbox
	recorded bool
}

func startStep(ctx context.Context, b Backend, spec Spec, root build.Root) (build.Sandbox, error) {
	spec.Image, spec.User = root.Image, root.User
	if root.Offline {
		spec.Network = Network{}
	}
	plan, err := spec.plan()
	if err != nil {
		return nil, err
	}
	plan.Step = &backend.Step{Layers: root.Layers, Dir: root.Dir}
	s, err := boot(ctx, b, spec, plan, bootExtras{})
	if err != nil {
		return nil, err
	}
	return &stepSandbox{Sandbox: s}, nil
}

func (s *stepSandbox) OneID() bool { return s.info.BackendConfig.OneID }

func (s *stepSandbox) open(ctx context.Context) error {
	s.recorded = true
	return s.activate(ctx, s.Policy())
}

func (s *stepSandbox) Close() error {
	if !s.recorded {
		return s.discard()
	}
	return s.Sandbox.Close()
}

func (s *stepSandbox) WriteLayer(ctx context.Context, w io.Writer) error { return s.writeLayer(ctx, w) }

func (s *stepSandbox) Run(ctx context.Context, command build.Command, output io.Writer) (denial string, err error) {
	if len(command.Argv) == 0 || command.Argv[0] == "" {
		return "", errdefs.Invalidf("the command is empty; name a program to run")
	}
	// As under Docker, and with none of Sable's own but those for the network.
	s.env = variables(command.Env)
	s.env["HOME"], s.env["PATH"] = cmp.Or(s.env["HOME"], string(s.account.Home)), cmp.Or(s.env["PATH"], protocol.UsualPath)
	info := &CallInfo{Kind: "command", Argv: command.Argv, Timeout: s.spec.Limits.Timeout, EnvNames: names(s.env)}
	s.setNetworkEnv()
	maps.Copy(s.env, variables(command.Over))
	if err := errors.Join(checkEnv(s.env), s.open(ctx)); err != nil {
		return "", err
	}
	request := &protocol.Call{ID: s.lastCall.Add(1), Argv: protocol.Texts(command.Argv)}
	c, err := s.begin(ctx, request, info, Options{Dir: s.plan.Step.Dir, Stdout: output, Stderr: output}, nil)
	if err != nil {
		return "", err
	}
	r, err := c.wait(ctx)
	switch {
	case err != nil:
		return "", err
	case r.Status == StatusTimeout:
		return "", errdefs.Invalidf("it was stopped after %s; unless it is stuck, give a longer {Limits.Timeout}", s.spec.Limits.Timeout)
	case r.Status != StatusOK && r.Hint != "":
		return "", errdefs.Invalidf("it ended with status %d. %s", r.ExitCode, r.Hint)
	case r.Status != StatusOK:
		return "", errdefs.Invalidf("it ended with status %d", r.ExitCode)
	case slices.ContainsFunc(r.Network, func(c Connection) bool { return !c.Allowed }):
		return explainDenial(ctx, &c.network), nil
	}
	return "", nil
}

func variables(list []string) map[string]string {
	env := map[string]string{}
	for _, variable := range list {
		if name, value, ok := strings.Cut(variable, "="); ok && name != "" {
			env[name] = value
		}
	}
	return env
}

func explainDenial(ctx context.Context, decisions *egress.DecisionList) string {
	cause, remedy := decisions.Explain("", "")
	return cause + "; " + errdefs.SpellingOf(ctx).Text(remedy) + "."
}

// Download asks the sandbox's gateway, as its code would, so that the same rules judge and record each connection.
func (s *stepSandbox) Download(ctx context.Context, address string, w io.Writer) (modified time.Time, err error) {
	if err := s.open(ctx); err != nil {
		return modified, err
	}
	ctx, cancel := context.WithTimeout(ctx, min(s.spec.Limits.Timeout, longestTime))
	defer cancel()
	var decisions egress.DecisionList
	s.egress.watch("", &decisions)
	modified, err = s.get(ctx, address, w)
	s.egress.unwatch("")
	switch failed, ofURL := errors.AsType[*url.Error](err); {
	case err != nil && decisions.HasDenial():
		return modified, errdefs.Invalidf("%s", explainDenial(ctx, &decisions))
	case errors.Is(err, context.DeadlineExceeded):
		return modified, errdefs.Invalidf("the download took more than %s; give a longer {Limits.Timeout}", s.spec.Limits.Timeout)
	case ofURL:
		return modified, errdefs.Invalidf("cannot download it (%w); check the URL", termsafe.Error(failed.Err, 300))
	}
	return modified, err
}

func (s *stepSandbox) get(ctx context.Context, address string, w io.Writer) (modified time.Time, err error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM([]byte(s.egress.gateway.Guest().CA))
	transport := &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: egressmsg.ProxyAddr}), TLSClientConfig: &tls.Config{RootCAs: roots},
		DialContext:        func(context.Context, string, string) (net.Conn, error) { return s.egress.gateway.DialProxy() },
		DisableCompression: true, DisableKeepAlives: true,
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return modified, err
	}
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return modified, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return modified, errdefs.Invalidf("the server answered with status %d; check the URL", response.StatusCode)
	}
	if modified, err = http.ParseTime(response.Header.Get("Last-Modified")); err != nil {
		modified = time.Unix(0, 0)
	}
	_, err = io.Copy(w, response.Body)
	return modified, err
}
