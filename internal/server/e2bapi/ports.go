package e2bapi

import (
	"maps"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/api"
)

// portMark stands for the port in a mask of the Host header.
const portMark = "${PORT}"

func visit(x *exchange) error {
	sb := x.sandbox
	ctx, port, leave, err := sb.Visit(x.untilDrain(), x.target.port)
	if err != nil {
		return err
	}
	defer leave()
	proxy, err := x.Proxy(port)
	if err != nil {
		return err
	} else if err := x.wake(); err != nil {
		return err
	}
	rewrite, confine := proxy.Rewrite, proxy.ModifyResponse
	proxy.Rewrite = func(r *httputil.ProxyRequest) {
		rewrite(r)
		for _, name := range []string{"X-Api-Key", accessHeader, trafficHeader} { // the code must learn none of these
			r.Out.Header.Del(name)
		}
		if sb.hostMask != "" {
			r.Out.Host = strings.ReplaceAll(sb.hostMask, portMark, strconv.Itoa(port.Number))
		}
	}
	proxy.ModifyResponse = func(r *http.Response) error {
		if !x.target.byName { // this is the API's own origin
			r.Header.Del("Set-Cookie")
			r.Header.Set("Content-Security-Policy", "sandbox")
			forbidCaching(r.Header)
		}
		clear(x.w.Header()) // the API's headers are not the page's
		return confine(r)
	}
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) {
		if err = sb.Err(); err == nil { // the SDKs look for "port is not open"
			err = api.PortUnreachable.Errorf("the sandbox is running, but the port is not open: nothing answers HTTP on %d; start a server on it", port.Number)
		}
	}
	proxy.ServeHTTP(x.w, x.r.WithContext(ctx))
	return err
}

// forbidCaching keeps a cache before the server from giving an answer to others, for whom its address may be one of
// the console's scripts. Such caches obey headers of their own before Cache-Control.
func forbidCaching(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return strings.HasSuffix(name, "-Cache-Control") || name == "Surrogate-Control" || name == "Edge-Control" || name == "X-Accel-Expires"
	})
	header.Set("Cache-Control", "no-store")
	header.Set("Vary", "*")
}

// Visits reports whether the route leads to a port of the sandbox's own, which anyone with its URL may ask for.
func (route *Route) Visits() bool {
	return route.target.id != "" && route.target.port != envdPort && route.target.port != interpreterPort
}
