package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/sable/sable/internal/host/egress/egresstest"
)

// helloFor returns the record with which Go's TLS client opens.
func helloFor(t testing.TB, name string) []byte {
	a, b := net.Pipe()
	defer b.Close()
	go func() { _ = tls.Client(a, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() }()
	record := make([]byte, 16<<10)
	n, err := b.Read(record)
	if err != nil {
		t.Fatal(err)
	}
	return record[:n]
}

// fragment spreads a record's content over many.
func fragment(record []byte) (records []byte) {
	for part := range slices.Chunk(record[5:], 7) {
		records = append(append(records, recordHandshake, 3, 1, 0, byte(len(part))), part...)
	}
	return records
}

// sink is a server that reports all that a connection sent it.
func sink(t *testing.T) (port int, received <-chan string) {
	all := make(chan string, 1)
	return egresstest.ServeTCP(t, func(c *net.TCPConn) {
		b, _ := io.ReadAll(c)
		all <- string(b)
	}), all
}

func TestTheTLSServerNameMustMatch(t *testing.T) {
	good := helloFor(t, "API.test")
	// The signed_certificate_timestamp extension is empty, so it can be renamed.
	encrypted := bytes.Replace(good, []byte{0, 0, 0, 0x12, 0, 0}, []byte{0, 0, 0xfe, 0x0d, 0, 0}, 1)
	for name, c := range map[string]struct {
		hello        []byte
		host, reason string
	}{
		"the same":         {hello: good},
		"the same, split":  {hello: fragment(good)},
		"another":          {helloFor(t, "other.test"), "other.test", "server name is not api.test"},
		"another, split":   {fragment(helloFor(t, "other.test")), "other.test", "server name is not api.test"},
		"none":             {helloFor(t, ""), "api.test", "no server name"},
		"malformed name":   {helloFor(t, "api.test\x00"), `api.test\x00`, "not a valid host"},
		"encrypted":        {encrypted, "api.test", "Encrypted Client Hello"},
		"not a hello":      {[]byte{recordHandshake, 3, 1, 0, 4, 2, 0, 0, 0}, "api.test", "malformed"},
		"only a beginning": {good[:100], "api.test", "incomplete"},
	} {
		t.Run(name, func(t *testing.T) {
			port, received := sink(t)
			r := newRig(t, allow(at("*.test", port)))
			conn := r.mustConnect("api.test", port)
			send(t, conn, string(c.hello))
			_ = conn.CloseWrite()
			want := string(c.hello)
			if c.reason != "" {
				want = ""
				wantCut(t, conn)
				r.wantDenial(c.host, c.reason)
			}
			if got := <-received; got != want {
				t.Errorf("the server got %d bytes, want %d", len(got), len(want))
			}
		})
	}
}

func TestTheServerNameIsCheckedBehindConnect(t *testing.T) {
	r := newRig(t, allow("api.test"))
	conn := r.proxyConn()
	send(t, conn, "CONNECT api.test:443 HTTP/1.1\r\n\r\n"+string(helloFor(t, "other.test")))
	wantCut(t, conn)
	r.wantDenial("other.test", "server name")
}

func FuzzHello(f *testing.F) {
	f.Add(helloFor(f, "api.test"))
	f.Add(fragment(helloFor(f, "api.test")))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bufio.NewReaderSize(bytes.NewReader(data), maxHead)
		_, _ = peekHello(r)
		if rest, _ := io.ReadAll(r); !bytes.Equal(rest, data) {
			t.Fatal("peeking changed what the server gets")
		}
	})
}

func TestOtherProtocolsPassOffTheWebsPorts(t *testing.T) {
	echo := egresstest.ServeTCP(t, egresstest.Echo)
	greeter := egresstest.ServeTCP(t, func(c *net.TCPConn) {
		_, _ = io.WriteString(c, "220 ready\r\n")
		egresstest.Echo(c)
	})
	r := newRig(t, allow(at("db.test", echo), at("db.test", greeter)))
	for _, first := range []string{"\x00\x01binary", "PING\r\n", "no line end", "*1\r\n$4\r\nPING\r\n"} {
		conn := r.mustConnect("db.test", echo)
		send(t, conn, first)
		expect(t, conn, first)
		send(t, conn, "last")
		_ = conn.CloseWrite()
		if rest, err := io.ReadAll(conn); err != nil || string(rest) != "last" {
			t.Errorf("after a half close: %q, %v", rest, err)
		}
	}
	conn := r.mustConnect("db.test", greeter)
	expect(t, conn, "220 ready\r\n")
	send(t, conn, "EHLO me\r\n")
	expect(t, conn, "EHLO me\r\n")
}

func TestPostgresTLSHasItsNameChecked(t *testing.T) {
	const sslRequest = "\x00\x00\x00\x08\x04\xd2\x16\x2f"
	echo := egresstest.ServeTCP(t, egresstest.Echo)
	r := newRig(t, allow(at("db.test", echo)))
	for name, allowed := range map[string]bool{"db.test": true, "": true, "other.test": false} {
		conn, hello := r.mustConnect("db.test", echo), string(helloFor(t, name))
		send(t, conn, sslRequest)
		expect(t, conn, sslRequest)
		send(t, conn, hello)
		if allowed {
			expect(t, conn, hello)
		} else {
			wantCut(t, conn)
		}
	}
}

func TestTheWebsPortsCarryOnlyTheWeb(t *testing.T) {
	r := newRig(t, allow("api.test"))
	conn := r.mustConnect("api.test", 443)
	send(t, conn, "SSH-2.0-client\r\n")
	wantCut(t, conn)
	r.wantDenial("api.test", "only HTTP and TLS")
}

func TestASlowRequestLineDoesNotSkipTheHostCheck(t *testing.T) {
	echo := egresstest.ServeTCP(t, egresstest.Echo)
	r := newRig(t, allow(at("api.test", echo)))
	conn := r.mustConnect("api.test", echo)
	send(t, conn, "GET / HT")
	expect(t, conn, "GET / HT")
	send(t, conn, "TP/1.1\r\nHost: other.test\r\n\r\n")
	wantCut(t, conn)
	r.wantDenial("api.test", "too slowly")
}
