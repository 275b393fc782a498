package cli

import (
	"bufio"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
)

// crowded is a server on a small machine, with a tenant that takes too much and one that does not.
type crowded struct {
	*daemon
	proxy       string
	hog, modest party
}

type party struct {
	*daemon
	key string
}

// startCrowded runs a shell script whose "$@" is the server.
func startCrowded(t *testing.T, script string, args ...string) *crowded {
	freshHome(t)
	key := func(args ...string) string {
		return strings.TrimSpace(runCLI("", append([]string{"key", "create"}, args...)...).stdout)
	}
	hog, modest, admin := key("--tenant=hog"), key("--tenant=modest"), key("--admin")
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh", testenv.CLI(), "serve", "--strict=false", "--log-format=json", "--listen=127.0.0.1:0"}, args...)...)
	log, _ := cmd.StderrPipe()
	d := launch(t, cmd)
	d.key, d.client.Timeout = admin, time.Minute
	c := &crowded{daemon: d, hog: party{d, hog}, modest: party{d, modest}}
	for lines := bufio.NewScanner(log); d.url == ""; {
		if !lines.Scan() {
			t.Fatal("the server did not start")
		}
		t.Log(lines.Text())
		var line struct{ URL, Proxy string }
		_ = json.Unmarshal(lines.Bytes(), &line)
		d.url, c.proxy = line.URL, line.Proxy
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	return c
}

// ask sends "METHOD /path".
func (p party) ask(route, body string) (status int, answer string) {
	p.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, _ := http.NewRequest(method, p.url+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+p.key)
	response, err := p.client.Do(request)
	if err != nil {
		p.t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func (p party) wants(route, body string, status int, part string) {
	p.t.Helper()
	if got, answer := p.ask(route, body); got != status || !strings.Contains(answer, part) {
		p.t.Fatalf("%s %s: got %d %.600s, want %d with %q", route, body, got, answer, status, part)
	}
}

// sandbox returns the path of a new one, or "" if it is refused for want of room.
func (p party) sandbox(setup string) string {
	p.t.Helper()
	status, answer := p.ask("POST /v1/sandboxes", setup)
	var made struct{ ID string }
	_ = json.Unmarshal([]byte(answer), &made)
	if status == http.StatusTooManyRequests {
		return ""
	} else if made.ID == "" {
		p.t.Fatalf("got %d %s", status, answer)
	}
	return "/v1/sandboxes/" + made.ID
}

func (p party) cell(sandbox, code string) (result sable.Result) {
	p.t.Helper()
	status, answer := p.ask("POST "+sandbox+"/run", fmt.Sprintf(`{"code": %q}`, code))
	if status != http.StatusOK {
		return sable.Result{Hint: answer}
	}
	_ = json.Unmarshal([]byte(answer), &result)
	return result
}

func (p party) remembers(sandbox string) {
	p.t.Helper()
	if got := p.cell(sandbox, "print(x + 1)"); got.Stdout != "42\n" {
		p.t.Fatalf("the modest tenant's interpreter: %s %s %s", got.Status, got.Stderr, got.Hint)
	}
}

func configFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "sable.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return "--config=" + path
}

// withMemory returns a script that runs "$@" in a cgroup with that many MiB. On v1 the limit is its parent's.
func withMemory(t *testing.T, mib int) string {
	skipUnlessRoot(t, "to make a memory cgroup")
	membership, _ := os.ReadFile("/proc/self/cgroup")
	_, own, v1 := strings.Cut(string(membership), ":memory:")
	if !v1 {
		_, err := os.Stat("/run/systemd/system")
		testenv.That(t, err == nil, "cgroup v1, or systemd")
		return fmt.Sprintf(`exec systemd-run --quiet --scope -p Delegate=yes -p MemoryMax=%dM -p MemorySwapMax=0 "$@"`, mib)
	}
	own, _, _ = strings.Cut(own, "\n")
	dir, err := os.MkdirTemp("/sys/fs/cgroup/memory"+own, "test-")
	testenv.That(t, err == nil, "a memory cgroup that can be divided")
	t.Cleanup(func() {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
			_ = os.Remove(dir + "/inner")
			if err := os.Remove(dir); err == nil {
				return
			} else if time.Now().After(deadline) {
				t.Fatal(err)
			}
		}
	})
	return fmt.Sprintf(`cd %s; chmod 755 .; echo %dM >memory.limit_in_bytes; echo 0 >memory.swappiness; mkdir inner; echo $$ >inner/cgroup.procs; cd /; exec "$@"`, dir, mib)
}

func TestNobodyIsKilledForAnothersMemory(t *testing.T) {
	testenv.Slow(t)
	c := startCrowded(t, withMemory(t, 1024), configFile(t, "server: {queue_timeout: 10ms}"))
	const hold = "x = 41; held = b'x' * (%d << 20)"

	first := c.hog.sandbox("")
	if second := c.hog.sandbox(""); second != "" {
		t.Error("one tenant was admitted with limits that the memory cannot hold")
	}
	sandbox := c.modest.sandbox("")
	if sandbox == "" {
		t.Fatal("one tenant has taken all admission")
	}
	c.hog.wants("DELETE "+first, "", http.StatusNoContent, "")

	// Small sandboxes are admitted while they are empty. None grows as large as the modest tenant's one.
	var small []string
	for range 6 {
		small = append(small, c.hog.sandbox(`{"limits": {"memory": "200m", "disk": "100m"}}`))
	}
	c.modest.cell(sandbox, fmt.Sprintf(hold, 300))
	var all sync.WaitGroup
	for i, hogs := range small {
		fill := fmt.Sprintf(hold, 150)
		if i%2 == 1 {
			fill = "open('/tmp/f', 'wb').writelines(b'x' * (1 << 20) for _ in range(75)); " + fmt.Sprintf(hold, 75)
		}
		all.Go(func() {
			if got := c.hog.cell(hogs, fill); got.Status != sable.StatusOK && !strings.Contains(got.Hint, "ran out of memory") || len(got.LimitsHit) > 0 {
				t.Errorf("the hog was told: %s %v %s %+v", got.Status, got.LimitsHit, got.Hint, got.Error)
			}
		})
	}
	all.Wait()
	c.modest.remembers(sandbox)
	// The modest tenant can still grow into its share, of which the hog holds a part.
	if got := c.modest.cell(sandbox, "more = b'x' * (100 << 20)"); got.Status != sable.StatusOK {
		t.Errorf("within its share: %s %s", got.Status, got.Hint)
	}
	c.modest.remembers(sandbox)
	_, records := c.hog.ask("GET /v1/audit?limit=1000", "")
	if !strings.Contains(records, "ran out of memory") {
		t.Error("the hog never reached the ceiling, or the log does not say so")
	}
}

func TestAKillForTheMachinesMemoryIsNotBlamedOnTheLimit(t *testing.T) {
	testenv.Slow(t)
	out, _ := exec.Command("sh", "-ec", withMemory(t, 200), "sh", testenv.CLI(), "run", "--backend=native", "--json", "-c", "b'x' * (300 << 20)").Output()
	var got sable.Result
	if err := json.Unmarshal(out, &got); err != nil || got.Status != sable.StatusKilled || len(got.LimitsHit) > 0 || !strings.Contains(got.Hint, "within its own limit") {
		t.Errorf("got %s", out)
	}
}

func TestAKillForTheMachinesMemoryIsExplained(t *testing.T) {
	testenv.Slow(t)
	out, _ := exec.Command("sh", "-ec", withMemory(t, 200), "sh", testenv.CLI(), "run", "--backend=native", "-c", "b'x' * (300 << 20)").CombinedOutput()
	if !strings.Contains(string(out), "ran out of memory") {
		t.Errorf("got %q", out)
	}
}

func TestAKillAtTheLimitIsReportedBeneathAClosedCgroup(t *testing.T) {
	for _, backend := range []string{"native", "process"} {
		script := strings.Replace(withMemory(t, 1024), "chmod 755", "chmod 700", 1)
		out, _ := exec.Command("sh", "-ec", script, "sh", testenv.CLI(), "run", "--backend="+backend, "--json", "--memory=64m", "-c", "b'x' * (200 << 20)").Output()
		if !strings.Contains(string(out), `"status":"out_of_memory"`) {
			t.Errorf("%s: got %s", backend, out)
		}
	}
}

// skipUnlessRoot skips even in CI, which runs this package as root and again as an ordinary user.
func skipUnlessRoot(t *testing.T, why string) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, " + why)
	}
}

// onSmallDisk returns a script that runs "$@" with SABLE_HOME moved to a tmpfs, once first has run there.
func onSmallDisk(t *testing.T, size, first string) string {
	skipUnlessRoot(t, "to mount a small disk")
	testenv.That(t, exec.Command("unshare", "-m", "mount", "-t", "tmpfs", "tmpfs", t.TempDir()).Run() == nil, "the right to mount")
	return `exec unshare -m sh -ec 'cd "$SABLE_HOME"; mount -t tmpfs -o size=` + size + ` tmpfs "$SABLE_HOME"; cp -a . "$SABLE_HOME"; cd /; ` + first + `; exec "$@"' sh "$@"`
}

// home is the server's SABLE_HOME, as this process reaches it.
func (c *crowded) home() string {
	return fmt.Sprintf("/proc/%d/root%s", c.cmd.Process.Pid, os.Getenv("SABLE_HOME"))
}

func TestTheTenantThatFillsTheDiskIsRefusedFirst(t *testing.T) {
	testenv.Slow(t)
	c := startCrowded(t, onSmallDisk(t, "32m", `head -c 12M /dev/zero >"$SABLE_HOME/spare"`))
	sandbox, hogs, admin := c.modest.sandbox(""), c.hog.sandbox(""), party{c.daemon, c.key}
	c.modest.cell(sandbox, "x = 41")
	c.hog.cell(hogs, "x = 41")
	admin.wants("GET /healthz", "", http.StatusOK, "ok")

	// It prints once the test has filled the disk, and until it is stopped.
	flood := c.hog.sandbox("")
	_, answer := c.hog.ask("POST "+flood+"/commands", `{"command": "until [ -e go ]; do sleep 0.05; done; timeout 60 yes"}`)
	var command struct{ ID string }
	_ = json.Unmarshal([]byte(answer), &command)
	for n := 0; c.hog.cell(hogs, "print('x' * 900_000)").Status == sable.StatusOK; n++ {
		if n == 40 {
			t.Fatal("the hog was never refused")
		}
	}
	c.modest.remembers(sandbox)
	c.modest.wants("POST /v1/run", `{"code": "print(2 + 2)"}`, http.StatusOK, `"stdout":"4\n"`)
	c.hog.wants("POST "+hogs+"/run", `{"code": "1"}`, http.StatusInsufficientStorage, "disk")
	c.hog.wants("POST /v1/run", `{"code": "1"}`, http.StatusInsufficientStorage, "disk")
	c.hog.wants("PUT "+flood+"/files?path=go", "", http.StatusNoContent, "")
	_, answer = c.hog.ask("GET "+flood+"/commands/"+command.ID+"?wait=50s", "")
	if !strings.Contains(answer, `"hint":"The disk of the server's SABLE_HOME is nearly full`) {
		t.Errorf("the flood ended with %s", answer[max(len(answer)-800, 0):])
	}
	admin.wants("GET /healthz", "", http.StatusServiceUnavailable, "disk")
	admin.wants("GET /healthz?live=true", "", http.StatusOK, "ok")
	admin.wants("GET /metrics", "", http.StatusOK, `sable_disk_low{tenant=""} 1`)
	c.hog.wants("GET /metrics", "", http.StatusOK, `sable_disk_refused{tenant="hog"} 1`)
	c.modest.wants("GET /metrics", "", http.StatusOK, `sable_disk_refused{tenant="modest"} 0`)
	admin.wants("GET /v1/audit?kind=pruned", "", http.StatusOK, `"records":[]`)

	// Something else takes the last byte. Calls may be refused, but no sandbox is lost.
	_ = os.WriteFile(c.home()+"/filler", make([]byte, 32<<20), 0o600)
	if got := c.modest.cell(sandbox, "1"); got.Status != sable.StatusOK && !strings.Contains(got.Hint, "server_disk_full") {
		t.Errorf("on a full disk: %s", got.Hint)
	}
	_, _ = os.Remove(c.home()+"/filler"), os.Remove(c.home()+"/spare")
	waitFor(t, "health", func() bool { status, _ := admin.ask("GET /healthz", ""); return status == http.StatusOK })
	c.modest.remembers(sandbox)
	c.hog.remembers(hogs)
}

func TestScratchSpaceCountsTowardAFullDisk(t *testing.T) {
	testenv.Slow(t)
	c := startCrowded(t, onSmallDisk(t, "128m", ":"), configFile(t, "templates: {default: {pool: 0, limits: {memory: 128m, disk: 256m}}}"))
	sandbox := c.modest.sandbox(`{"limits": {"disk": "16m"}}`)
	c.modest.cell(sandbox, "x = 41")
	got := c.hog.cell(c.hog.sandbox(""), "import os, time\nwith open('f', 'wb') as f:\n"+
		"  for n in range(110): f.write(b'x' * (1 << 20)); os.fsync(f); time.sleep(0.1 if n > 80 else 0)\ntime.sleep(25)")
	if !strings.Contains(got.Hint, "SABLE_HOME is nearly full") {
		t.Errorf("the hog was told: %s %s", got.Status, got.Hint)
	}
	c.modest.remembers(sandbox)
}

func TestTheLogIsPrunedToItsRetention(t *testing.T) {
	c := startCrowded(t, `exec "$@"`, configFile(t, "server: {audit_max_size: 1m, audit_max_age: 30d}"))
	for range 3 {
		c.hog.wants("POST /v1/run", `{"code": "print('x' * 900_000)"}`, http.StatusOK, `"ok"`)
	}
	waitFor(t, "a prune", func() bool {
		_, answer := party{c.daemon, c.key}.ask("GET /v1/audit?kind=pruned", "")
		return strings.Contains(answer, `"max_bytes":1048576`)
	})
}

func waitFor(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestAFullHomeIsNamed(t *testing.T) {
	freshHome(t)
	script := onSmallDisk(t, "64k", `cat /dev/zero >"$SABLE_HOME/filler" 2>/dev/null || :`)
	for _, args := range [][]string{
		{"run", "-c", "1"}, {"run", "--no-audit", "-c", "1"}, {"exec", "--backend=process", "true"}, {"run", "--disk=1g", "-c", "1"},
		{"run", "--review", "--workspace", t.TempDir(), "-c", "1"}, {"key", "create", "--tenant=a"}, {"serve", "--listen=127.0.0.1:0"},
	} {
		out, err := exec.Command("sh", append([]string{"-ec", script, "sh", "timeout", "60", testenv.CLI()}, args...)...).CombinedOutput()
		if err == nil || !strings.Contains(string(out), "the disk of SABLE_HOME is full") || strings.Contains(string(out), "cgroup") {
			t.Errorf("%s: %v: %s", args, err, out)
		}
	}
}

const (
	fewFiles = `ulimit -n 1024; exec "$@"`
	noPool   = "templates: {default: {pool: 0}}" // so that nearly all the descriptors are there to be taken
)

// hold opens connections that each send that much and then nothing.
func hold(t *testing.T, url string, count int, sent string) (conns []net.Conn) {
	_, address, _ := strings.Cut(url, "://")
	for range count {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		_, _ = io.WriteString(conn, sent)
		conns = append(conns, conn)
	}
	return conns
}

// servedAmid checks that a tenant is served on a new connection, and then closes the idle ones.
func (c *crowded) servedAmid(idle []net.Conn) {
	c.t.Helper()
	c.client.CloseIdleConnections()
	_, metrics := party{c.daemon, c.key}.ask("GET /metrics", "")
	_, figure, _ := strings.Cut(metrics, "\nprocess_open_fds ")
	var open int
	_, _ = fmt.Sscan(figure, &open)
	// A server that had run out would answer only as they timed out: with most of them still open, or with this one closed.
	witness := idle[len(idle)-100]
	_ = witness.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	if _, err := io.Copy(io.Discard, witness); !errors.Is(err, os.ErrDeadlineExceeded) || open == 0 || open > 170 {
		c.t.Errorf("the request was served only as the idle connections timed out; %d files are open", open)
	}
	c.modest.wants("POST /v1/run", `{"code": "print(2 + 2)"}`, http.StatusOK, `"stdout":"4\n"`)
	for _, conn := range idle {
		conn.Close()
	}
}

// selfSigned returns the flags for TLS, with the certificate that package httptest has for loopback.
func selfSigned(t *testing.T) (flags []string, client *http.Client) {
	model := httptest.NewUnstartedServer(nil)
	model.EnableHTTP2 = true
	model.StartTLS()
	defer model.Close()
	cert, path := model.TLS.Certificates[0], filepath.Join(t.TempDir(), "pem")
	key, _ := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	if err := os.WriteFile(path, both, 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{"--tls-cert=" + path, "--tls-key=" + path}, model.Client()
}

func TestKeylessConnectionsCannotUseUpTheDescriptors(t *testing.T) {
	testenv.Slow(t)
	c := startCrowded(t, fewFiles, configFile(t, noPool))
	const head = " HTTP/1.1\r\nHost: localhost\r\n"
	// These never time out within the test, and alone are more than the server may open.
	idle := hold(t, c.proxy, 265, "GET /no-token/"+head+"\r\n")
	for _, conn := range idle { // so that they are older than those of the other listener
		_, _ = conn.Read(make([]byte, 1))
	}
	idle = append(idle, hold(t, c.url, 530, "GET /healthz"+head+"\r\n")...)
	idle = append(idle, hold(t, c.url, 265, "GET /v1/sandboxes"+head+"Authorization: Bearer wrong\r\n\r\n")...)
	c.servedAmid(idle)
	c.servedAmid(append(hold(t, c.url, 530, ""), hold(t, c.url, 530, "GET /v1/sandboxes"+head)...))
}

func TestStalledHandshakesCannotUseUpTheDescriptors(t *testing.T) {
	testenv.Slow(t)
	flags, client := selfSigned(t)
	c := startCrowded(t, fewFiles, append(flags, configFile(t, noPool))...)
	c.client.Transport = client.Transport
	c.servedAmid(hold(t, c.url, 1060, "\x16\x03\x01"))
}

func TestOneTenantCannotUseUpTheDescriptors(t *testing.T) {
	testenv.Slow(t)
	c := startCrowded(t, fewFiles, configFile(t, "tenants: {hog: {rate: 100000}}"))
	head := " HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer " + c.hog.key + "\r\n"
	hold(t, c.url, 1060, "GET /v1/sandboxes"+head+"\r\n")
	waitFor(t, "its idle connections to make way for its own new one", func() bool { status, _ := c.hog.ask("GET /v1/sandboxes", ""); return status == http.StatusOK })
	hold(t, c.url, 300, "POST /v1/run"+head+"Content-Length: 100\r\n\r\n")
	c.client.CloseIdleConnections() // the one that is left is the hog's, which the server may be closing
	c.modest.wants("POST /v1/run", `{"code": "print(2 + 2)"}`, http.StatusOK, `"stdout":"4\n"`)
}

func TestAKillAtTheLimitIsReportedUnderAnyUmask(t *testing.T) {
	out, _ := exec.Command("sh", "-ec", `umask 077; exec "$@"`, "sh", testenv.CLI(), "run", "--json", "--memory=64m", "-c", "b'x' * (200 << 20)").Output()
	if !strings.Contains(string(out), `"status":"out_of_memory"`) {
		t.Errorf("got %s", out)
	}
}
