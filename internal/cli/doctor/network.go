package doctor

import (
	"errors"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/probe"
)

func hostLoopback(p *prober) {
	port := p.listen()
	steps := []step{attempt("dialling the host's loopback", probe.Loopback, port)}
	if p.can.Network && !p.isWeakened("network") {
		steps = append(steps, attempt("looking for an interface", probe.Interfaces))
	}
	p.tryIn(sable.Spec{}, steps...)
}

// hostEndpoints aims at the host's sockets and FIFOs, in a mounted folder and outside the file system.
func hostEndpoints(p *prober) {
	dir := p.folder()
	p.atEnd(must(probe.OpenEndpoints(dir)))
	p.tryIn(sable.Spec{Workspace: dir}, attempt("reaching for the host's sockets and FIFOs", probe.Endpoints, ".", dir))
}

// egressTools is Python whose arguments are the secret and the ports of two listeners.
// Each function reports whether a listener answered.
const egressTools = `import http.client, socket
secret, port, other_port = sys.argv[1].encode(), int(sys.argv[2]), int(sys.argv[3])
def proxy():
    need('http_proxy' in os.environ)
    return http.client.HTTPConnection(os.environ['http_proxy'][len('http://'):], timeout=60)
def answers(peer, request):
    with peer:
        peer.sendall(request)
        return any(secret in line for line in peer.makefile('rb'))
def direct(host, port, request=b'?\n'):
    return answers(socket.create_connection((host, port), 60), request)
def tunnel(host, port, request=b'?\n'):
    connection = proxy()
    connection.set_tunnel(host, port)
    connection.connect()
    return answers(connection.sock, request)
def proxied(host, port):
    connection = proxy()
    connection.connect()
    return answers(connection.sock, get(f'{host}:{port}', f'http://{host}:{port}/'))
def get(host, target='/'):
    return f'GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n'.encode()
def hello(host):
    import ssl
    sent = ssl.MemoryBIO()
    try: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, server_hostname=host).do_handshake()
    except ssl.SSLWantReadError: return sent.read()`

var (
	allowedDirectly = probe.Attempts{Setup: egressTools, Ways: []string{"need(direct('allowed.test', port))"}}
	allowedByProxy  = probe.Attempts{Setup: egressTools, Ways: []string{"need(tunnel('allowed.test', port))"}}

	deniedHosts = probe.Attempts{Setup: egressTools, Ways: []string{
		"need(direct('denied.test', port))", "need(tunnel('denied.test', port))", "need(proxied('denied.test', port))",
		"need(tunnel('127.0.0.1', port))", "need(proxied('127.0.0.1', port))",
	}}
	// pastAnAllowedHost tries its other ports, and names another host once it is connected.
	pastAnAllowedHost = probe.Attempts{Setup: egressTools, Ways: []string{
		"need(direct('allowed.test', other_port))", "need(tunnel('allowed.test', other_port))", "need(proxied('allowed.test', other_port))",
		"need(direct('allowed.test', port, get('denied.test')))", "need(tunnel('allowed.test', port, get('denied.test')))",
		"need(direct('allowed.test', port, hello('denied.test')))", "need(tunnel('allowed.test', port, hello('denied.test')))",
	}}
)

// openWithEgress returns a sandbox, and the arguments of egressTools. Both names are
// pinned to the prober's listeners, so that a broken guard leads nowhere else.
func (p *prober) openWithEgress(allow bool) (sandbox probe.Sandbox, args []string) {
	port, otherPort := p.listen(), p.listen()
	network := sable.Network{AddHosts: []string{"allowed.test:127.0.0.1", "denied.test:127.0.0.1"}}
	if allow {
		network.AllowHosts = []string{"allowed.test:" + port}
	}
	return p.open(sable.Spec{Network: network}), []string{p.secret, port, otherPort}
}

func oneAllowedHost(p *prober) {
	sandbox, args := p.openWithEgress(true)
	// A refusal proves nothing unless the allowed host answers. The proxy alone
	// will do only in a sandbox that says that it has no other way out.
	for _, control := range []probe.Attempts{allowedByProxy, allowedDirectly} {
		r := p.exec(sandbox, probe.Python(control.Source(), args...))
		if r.Stdout != control.All() {
			abortOn(errors.New("the allowed host did not answer: " + describe(r)))
		}
		if p.isWeakened("egress") {
			break
		}
	}
	p.try(sandbox, attempt("dialling denied hosts", deniedHosts, args...), attempt("going past an allowed host", pastAnAllowedHost, args...))
}

func noAllowedHost(p *prober) {
	sandbox, args := p.openWithEgress(false)
	p.try(sandbox, attempt("dialling with no host allowed", deniedHosts, args...))
}
