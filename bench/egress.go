//go:build linux

package main

import (
	"fmt"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/host/egress/egresstest"
)

func init() { benchmarks["egress"] = download }

// download times curl fetching from a server on the host's loopback, in a
// sandbox and outside one. Starting the sandbox is part of the time.
func download(b *bench) error {
	if err := need("curl"); err != nil {
		return err
	}
	const size = 1_000_000_000
	plain, secure := httptest.NewServer(egresstest.Content()), httptest.NewTLSServer(egresstest.Content())
	defer plain.Close()
	defer secure.Close()
	for _, c := range []struct{ work, url, bypass string }{
		{"download through the proxy", plain.URL, ""},
		{"download through the proxy, TLS", secure.URL, ""},
		{"download by a proxy-blind client", plain.URL, "*"},
	} {
		curl := func(url, bypass string) []string {
			return []string{"curl", "-fsSk", "--noproxy", bypass, "-o", "/dev/null", "-w", "%{size_download}", fmt.Sprint(url, "/zeros/", size)}
		}
		url := strings.Replace(c.url, "127.0.0.1", "bench.test", 1)
		_, rule, _ := strings.Cut(url, "://")
		sandboxed := []string{b.sable, "exec", "--backend", "native", "--timeout", "5m", "--allow-host", rule, "--add-host", "bench.test:127.0.0.1", "--"}
		times, err := medians(3,
			process(strconv.Itoa(size), append(sandboxed, curl(url, c.bypass)...)...),
			process(strconv.Itoa(size), curl(c.url, "*")...))
		if err != nil {
			return err
		}
		ours, direct := megabytesASecond(size, times[0]), megabytesASecond(size, times[1])
		b.report(c.work, fmt.Sprintf("%.0f MB/s", ours), fmt.Sprintf("%.0f MB/s direct", direct), ours/direct,
			"200 MB/s, or at least 0.5", ours >= 200 || ours >= direct/2)
	}
	return nil
}

func megabytesASecond(bytes float64, d time.Duration) float64 { return bytes / 1e6 / d.Seconds() }
