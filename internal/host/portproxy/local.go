package portproxy

import (
	"context"
	"crypto/subtle"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/netutil"
)

// localDomain is one whose every name is loopback to a browser. It needs no DNS, and no page can rebind it.
const localDomain = ".localhost"

// LocalURL is the origin of a token's own, for a proxy on that port of the visitor's loopback.
func LocalURL(token, proxyPort string) string {
	return "http://" + token + localDomain + ":" + proxyPort + "/"
}

// LocalToken returns the token in a Host header that comes from a LocalURL.
func LocalToken(host string) (token string, ok bool) {
	token, ok = strings.CutSuffix(strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), "."), localDomain)
	return token, ok && len(token) == tokenLength
}

// Serve gives one port a URL and a listener of its own on loopback. They end with ctx, as do their connections.
func Serve(ctx context.Context, port int, dial func(context.Context) (net.Conn, error)) (string, error) {
	listener, err := Listen("127.0.0.1:0")
	if err != nil {
		return "", fmt.Errorf("cannot listen on the loopback of the user's machine: %w", err)
	}
	token, quiet := NewToken(), log.New(io.Discard, "", 0) // stderr is not a library's to write to
	proxy := Target{Port: port, Dial: dial, Scheme: "http"}.Proxy(quiet)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if shown, ok := LocalToken(r.Host); !ok || subtle.ConstantTimeCompare([]byte(shown), []byte(token)) != 1 {
				http.Error(w, "nothing is exposed here; the URL is wrong, or its sandbox has ended", http.StatusNotFound)
				return
			}
			_ = http.NewResponseController(w).EnableFullDuplex() // a server may answer before it has the whole body
			proxy.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 10 * time.Second, MaxHeaderBytes: maxHeaderBytes, ErrorLog: quiet,
	}
	go func() { _ = server.Serve(netutil.LimitListener(listener, MaxVisitors)) }() // it ends with Close
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_, proxyPort, _ := net.SplitHostPort(listener.Addr().String())
	return LocalURL(token, proxyPort), nil
}
