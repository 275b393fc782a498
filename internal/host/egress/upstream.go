package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

// upstreamProxy is the host's own HTTPS_PROXY.
type upstreamProxy struct {
	url    *url.URL
	bypass []rule // from NO_PROXY; port 0 is any port
}

func proxyFromEnv(getenv func(string) string) (*upstreamProxy, error) {
	raw := cmp.Or(getenv("HTTPS_PROXY"), getenv("https_proxy"))
	except := strings.Fields(strings.ReplaceAll(cmp.Or(getenv("NO_PROXY"), getenv("no_proxy")), ",", " "))
	if raw == "" || slices.Contains(except, "*") {
		return nil, nil
	}
	if !strings.Contains(raw, "://") {
		raw = "http://" + raw
	}
	u, err := url.Parse(raw)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		// The value may hold a password, so it is not shown.
		return nil, errdefs.Invalidf("HTTPS_PROXY is not an http or https URL; set it like http://proxy.example.com:3128, or unset it")
	}
	p := &upstreamProxy{url: u}
	for _, entry := range except {
		// Other programs share the variable, so an entry that only they
		// understand is skipped.
		if r, err := parseRule(strings.TrimPrefix(entry, ".")); err == nil {
			if r.name != "" {
				r.suffix = "." + r.name
			}
			p.bypass = append(p.bypass, r)
		}
	}
	return p, nil
}

func (p *upstreamProxy) bypassed(t target) bool {
	return slices.ContainsFunc(p.bypass, func(r rule) bool { return r.allows(t) })
}

// dial asks the proxy for t. Its errors reach the code, so they tell nothing of the proxy.
func (p *upstreamProxy) dial(ctx context.Context, g *Gateway, t target) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	port := cmp.Or(p.url.Port(), map[string]string{"http": "80", "https": "443"}[p.url.Scheme])
	raw, err := g.cfg.Dial(ctx, net.JoinHostPort(p.url.Hostname(), port))
	if err != nil {
		return nil, failure("the upstream proxy cannot be reached")
	}
	conn := newPeekConn(raw)
	if p.url.Scheme == "https" {
		conn = newPeekConn(tls.Client(raw, &tls.Config{ServerName: p.url.Hostname(), RootCAs: g.roots}))
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	status, err := p.connect(conn, t)
	switch {
	case !stop() || err != nil:
		err = failure("the upstream proxy gave no valid answer")
	case status/100 != 2:
		err = failure(fmt.Sprintf("the upstream proxy answered %d", status))
	default:
		return conn, nil
	}
	egressmsg.Abort(raw)
	return nil, err
}

func (p *upstreamProxy) connect(conn *peekConn, t target) (int, error) {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", t)
	if user := p.url.User; user != nil {
		password, _ := user.Password()
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)) + "\r\n"
	}
	if _, err := conn.Write([]byte(request + "\r\n")); err != nil {
		return 0, err
	}
	if _, err := peekHead(conn); err != nil {
		return 0, err
	}
	resp, err := http.ReadResponse(conn.r, &http.Request{Method: http.MethodConnect})
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, nil
}
