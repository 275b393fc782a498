package e2bapi_test

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

func gzipped(text string) string {
	var out strings.Builder
	w := must(gzip.NewWriterLevel(&out, gzip.BestSpeed))
	_, _ = io.WriteString(w, text)
	w.Close()
	return out.String()
}

// pauseFreezesInPlace has a process that left its session note each stop that it is continued from.
func pauseFreezesInPlace(t *testing.T, c client) {
	b := c.create("{}")
	b.shell(`setsid bash -c 'trap "echo continued >> log" CONT; while :; do echo > tick; sleep .02; done' &>/dev/null &
		until [ -e tick ]; do sleep .01; done`)
	c.expect(204, "", "POST "+b.path()+"/pause", "")
	// Only /v1 can look into a paused sandbox.
	look := func() string { return c.v1().expect(200, "tick", "GET /v1"+b.path()+"/entries?path=/home/user", "") }
	frozen := look()
	c.v1().expect(400, "paused", "POST /v1"+b.path()+"/exec", `{"command":"true"}`)
	c.expect(409, "paused", "POST "+b.path()+"/timeout", `{"timeout":5}`)
	c.expect(200, "memUsed", "GET "+b.path()+"/metrics", "")
	time.Sleep(200 * time.Millisecond) // in which it would have ticked
	same(t, look(), frozen)
	c.expect(201, "", "POST "+b.path()+"/resume", `{"timeout":0}`)
	same(t, b.shell("until [ -s log ]; do sleep .01; done; cat log"), "continued\n")
	c.expect(204, "", "POST "+b.path()+"/pause", "")
	c.expect(204, "", "DELETE "+b.path(), "")
}

// commandsAreSharedWithV1 starts a command on each API, and lists, feeds, reads and ends it on the other.
func commandsAreSharedWithV1(t *testing.T, c client) {
	b := c.create("{}")
	commands := "/v1" + b.path() + "/commands"
	firstID := func(body string) string { return "/" + regexp.MustCompile(`"id":"(\w+)"`).FindStringSubmatch(body)[1] }

	next := b.start("cat")
	has(t, next(), `"start"`)
	cat := commands + firstID(c.v1().expect(200, "cat", "GET "+commands, ""))
	c.v1().expect(204, "", "POST "+cat+"/stdin", `{"stdin":"abc"}`)
	same(t, next(), `{"event":{"data":{"stdout":"YWJj"}}}`)
	eventually(t, "the output on /v1", func() bool { return strings.Contains(c.v1().do("GET "+cat, ""), `"stdout":"abc"`) })
	c.v1().expect(204, "", "POST "+cat+"/stdin", `{"close":true}`)
	has(t, next(), `"exitCode":0`)

	tr := commands + firstID(c.v1().expect(201, "", "POST "+commands, `{"argv":["tr","a","b"],"env":{"A":"1"}}`))
	listed := b.expect(200, `"config":{"cmd":"tr","args":["a","b"],"envs":{"A":"1"},"cwd":"/workspace"}`, "POST /process.Process/List", "{}")
	process := `"process":{` + regexp.MustCompile(`"pid":\d+`).FindString(listed) + `}`
	next = b.messages("/process.Process/Connect", "{"+process+"}")
	has(t, next(), `"start"`)
	b.expect(200, "{}", "POST /process.Process/SendInput", "{"+process+`,"input":{"stdin":"YWFh"}}`)
	b.expect(200, "{}", "POST /process.Process/CloseStdin", "{"+process+"}")
	has(t, next()+next(), `{"stdout":"YmJi"}`, `"exitCode":0`)
	c.v1().expect(200, `"running":false,"stdout":"bbb"`, "GET "+tr, "")

	next = b.messages("/process.Process/Start", `{"process":{"cmd":"sleep","args":["600"]},"stdin":false,"tag":"closed"}`)
	has(t, next(), `"start"`)
	b.expect(200, `"config":{"cmd":"sleep","args":["600"]}`, "POST /process.Process/List", "{}")
	b.expect(400, "stdin is closed", "POST /process.Process/SendInput", `{"process":{"tag":"closed"},"input":{"stdin":"YQ=="}}`)
}

func TestProtocol(t *testing.T) {
	t.Parallel()
	s := serve(t, `
templates: {default: {backend: native, pool: 1}, closed: {backend: native, writable_root: false}}
tenants: {closed-folders: {templates: [closed]}}`)
	for name, check := range map[string]func(*testing.T, client){
		"pause":           pauseFreezesInPlace,
		"shared commands": commandsAreSharedWithV1,
		"earlier output": func(t *testing.T, c client) {
			b := c.create("{}")
			b.shell("(until [ -e go ]; do sleep .01; done; echo late; touch done) &")
			same(t, b.shell("touch go; until [ -e done ]; do sleep .01; done; echo own"), "own\n")
			b.interpreter().expect(200, `earlier stdout, from outside any call]\nlate\n`, "POST /execute", `{"code":"1"}`)
		},
		"pause stops time": func(t *testing.T, c client) {
			b := c.create("{}")
			cell := b.interpreter().open("POST /execute", strings.NewReader(`{"code":"import time; x = 42; print('set'); time.sleep(600)"}`)).Body
			for lines := bufio.NewReader(cell); !strings.Contains(must(lines.ReadString('\n')), "set"); {
			}
			begun, next := time.Now(), b.with("Connect-Timeout-Ms", "2500").start("sleep 600")
			next()
			c.expect(204, "", "POST "+b.path()+"/pause", "")
			inTime := time.Since(begun) < 2500*time.Millisecond
			cell.Close()
			time.Sleep(3 * time.Second) // past the command's timeout, and the time that a cell has to answer an interrupt
			if inTime {
				c.v1().expect(200, `"running":true`, "GET /v1"+b.path()+"/commands", "")
			}
			c.expect(201, "", "POST "+b.path()+"/connect", "")
			b.interpreter().expect(200, `"text":"42"`, "POST /execute", `{"code":"x"}`)
			has(t, next(), "deadline_exceeded")
		},
		"timeout": func(t *testing.T, c client) {
			ending := c.create("{}")
			pausing := c.create(`{"autoPause":true}`)
			resuming := c.create(`{"autoPause":true,"autoResume":{"enabled":true}}`)
			for _, b := range []box{ending, pausing, resuming} {
				c.expect(204, "", "POST "+b.path()+"/timeout", `{"timeout":0}`)
				eventually(t, "the timeout", func() bool { return strings.HasPrefix(b.do("GET /health", ""), "502") })
			}
			c.expect(404, `"code":404`, "GET "+ending.path(), "")
			ending.expect(502, "was not found", statCall, "{}")
			c.expect(200, `"state":"paused"`, "GET "+pausing.path(), "")
			pausing.expect(502, "was not found", statCall, "{}")
			// A resume on /v1 starts the timeout again, so the sandbox will pause and not end.
			c.v1().expect(200, `"state":"running"`, "POST /v1"+pausing.path()+"/resume", "")
			var resumed struct{ EndAt time.Time }
			same(t, json.Unmarshal([]byte(c.expect(200, "running", "GET "+pausing.path(), "")), &resumed), nil)
			same(t, resumed.EndAt.After(time.Now()) && resumed.EndAt.Before(time.Now().Add(5*time.Minute)), true)
			same(t, resuming.shell("echo awake"), "awake\n")
			c.expect(200, `"state":"running"`, "GET "+resuming.path(), "")
		},
		"idempotency": func(t *testing.T, c client) {
			var ids [4]string
			var all sync.WaitGroup
			for i := range ids {
				all.Go(func() { ids[i] = c.with("Idempotency-Key", "k").do("POST /sandboxes", "{}") })
			}
			all.Wait()
			has(t, ids[0], "201 ")
			same(t, ids, [4]string{ids[0], ids[0], ids[0], ids[0]})
			same(t, strings.Count(c.do("GET /sandboxes", ""), "sandboxID"), 1)
			theirs := s.tenant(t, "another").with("Idempotency-Key", "k").create("{}")
			same(t, strings.Contains(ids[0], theirs.SandboxID), false)
		},
		"list": func(t *testing.T, c client) {
			first, second := c.create(`{"templateID":"base"}`), c.create(`{"templateID":"default"}`)
			c.v1().expect(201, "", "POST /v1/sandboxes", "{}")
			for query, want := range map[string]string{
				"": second.SandboxID + first.SandboxID, "order=asc": first.SandboxID + second.SandboxID,
				"template=base": first.SandboxID, "startedAfter=2999-01-01T00:00:00Z": "", "metadata=a%3Db": "",
			} {
				got := ""
				for _, id := range regexp.MustCompile(`"sandboxID":"(\w+)"`).FindAllStringSubmatch(c.expect(200, "[", "GET /v2/sandboxes?"+query, ""), -1) {
					got += id[1]
				}
				same(t, got, want)
			}
		},
		"bytes": func(t *testing.T, c client) { // the start of a character is not held back
			b := c.create("{}")
			next := b.with("Keepalive-Ping-Interval", "1").start("cat")
			has(t, next(), `"start"`)
			b.expect(200, "{}", "POST /process.Process/SendInput", `{"process":{"tag":"job"},"input":{"stdin":"4g=="}}`)
			message := next()
			for strings.Contains(message, "keepalive") {
				message = next()
			}
			same(t, message, `{"event":{"data":{"stdout":"4g=="}}}`)
			same(t, next(), `{"event":{"keepalive":{}}}`)
			b.expect(200, "{}", "POST /process.Process/SendSignal", `{"process":{"tag":"job"},"signal":"SIGNAL_SIGTERM"}`)
			eventually(t, "its end", func() bool { return !strings.Contains(b.do("POST /process.Process/List", "{}"), "job") })
			late := b.messages("/process.Process/Connect", `{"process":{"tag":"job"}}`)
			has(t, late()+late()+late(), `"start"`, `"exitCode":-1,"exited":false,"status":"signal: SIGTERM"}}}{}`)
		},
		"watches": func(t *testing.T, c client) {
			b := c.create("{}")
			const call = "POST /filesystem.Filesystem/"
			b.expect(400, "not a directory", call+"CreateWatcher", `{"path":"/etc/hostname"}`)
			var last string
			for range 16 { // more than the guest has turns for file calls
				last = b.expect(200, "watcherId", call+"CreateWatcher", `{"path":"/tmp"}`)
			}
			b.expect(429, "16 watches", call+"CreateWatcher", `{"path":"/tmp"}`)
			b.expect(200, "", "POST /files?path=folder/file", "")
			b.expect(200, "{}", call+"RemoveWatcher", last)
			b.expect(404, "not_found", call+"GetWatcherEvents", last)
			next := b.messages("/filesystem.Filesystem/WatchDir", `{"path":"folder"}`)
			same(t, next(), `{"start":{}}`)
			b.expect(200, "{}", call+"Remove", `{"path":"folder"}`)
			has(t, next()+next(), `{"name":"file","type":"EVENT_TYPE_REMOVE"}`, "it was removed")
		},
		"closed folders": func(_ *testing.T, c client) {
			b := c.from("closed")
			const call = "POST /filesystem.Filesystem/ListDir"
			for _, mode := range []string{"000", "400"} {
				b.shell("mkdir -p /tmp/" + mode + "/shut; touch /tmp/" + mode + "/shut/file; chmod " + mode + " /tmp/" + mode + "/shut")
				b.expect(200, `"name":"shut"`, call, `{"path":"/tmp/`+mode+`"}`)
				b.expect(403, "/tmp/"+mode+"/shut: permission denied", call, `{"path":"/tmp/`+mode+`","depth":2}`)
			}
			b.expect(200, `"name":"proc"`, call, `{"path":"/","depth":2}`)
		},
		"contexts": func(t *testing.T, c client) {
			b := c.create("{}")
			in := b.interpreter()
			in.expect(400, "not a folder", "POST /contexts", `{"cwd":"/missing"}`)
			for i := range 18 { // a removal frees the interpreter's name
				id := regexp.MustCompile(`"id":"(\w+)"`).FindStringSubmatch(in.expect(200, "", "POST /contexts", `{"language":"bash"}`))[1]
				in.expect(200, fmt.Sprintf(`"text":"%d\n"`, i), "POST /execute", fmt.Sprintf(`{"code":"echo %d","context_id":%q}`, i, id))
				running := in.open("POST /execute", strings.NewReader(`{"code":"sleep 600","context_id":"`+id+`"}`))
				in.expect(204, "", "DELETE /contexts/"+id, "")
				has(t, string(must(io.ReadAll(running.Body))), `"type":"error"`)
			}
			for range 14 {
				in.expect(200, "", "POST /contexts", "{}")
			}
			in.expect(409, "16 contexts", "POST /contexts", "{}")
		},
		"bad input": func(t *testing.T, c client) {
			for body, words := range map[string]string{
				"[": "not the JSON", `{"timeout":-1}`: "not the JSON", `{"timeout":0}`: "timeout is 0", `{"envVars":{"a=b":""}}`: "environment variable",
				`{"mcp":{"a":{}}}`: "mcp", `{"novel":1}`: "novel", `{"network":{"rules":{"a":[]}}}`: "network.rules", `{"autoPauseMemory":false}`: "without memory",
				`{"network":{"denyOut":["a.test"]}}`: "only addresses", `{"network":{"maskRequestHost":"a\r\nb"}}`: "not a host", strings.Repeat("[", 40): "nested",
			} {
				c.expect(400, words, "POST /v2/sandboxes", body)
			}
			same(t, c.do("GET /v2/sandboxes", ""), "200 []")
			for _, query := range []string{"limit=0", "limit=x", "state=x", "order=x", "nextToken=x", "startedAfter=x", "metadata=%25"} {
				c.expect(400, `"code":400`, "GET /v2/sandboxes?"+query, "")
			}
			b := c.create(`{"mcp":null,"volumeMounts":[],"secure":true}`)
			c.expect(400, "without memory", "POST "+b.path()+"/pause", `{"memory":false}`)
			c.expect(400, "does not support", "GET "+b.path()+"/logs", "")
			b.expect(400, "does not support", "POST /process.Process/Novel", "{}")
			b.with("Content-Type", "application/proto").expect(400, "codec", statCall, "")
			b.expect(400, "larger than", statCall, strings.Repeat(" ", 16<<20+1))
			for _, call := range []string{"Start", "StreamInput"} {
				b.streaming().expect(200, "whole frame", "POST /process.Process/"+call, framed("{}")[:6])
			}
			b.streaming().expect(200, "command is empty", "POST /process.Process/Start", framed("{}"))
			b.interpreter().expect(200, "larger than 1 MiB", "POST /execute", `{"code":"1","env_vars":{"A":"`+strings.Repeat("x", 1<<20)+`"}}`)
			b.expect(400, "empty", "POST /filesystem.Filesystem/Remove", "{}")

			b.expect(200, "", "POST /files?path=kept", "whole")
			b.with("Range", "bytes=1-2").expect(416, "does not support ranges", "GET /files?path=kept", "")
			b.with("Range", "bytes=0-").expect(200, "whole", "GET /files?path=kept", "")
			b.expect(400, "mv", "POST /filesystem.Filesystem/Move", `{"source":"kept","destination":"/dev/shm/kept"}`)
			multipart := b.with("Content-Type", "multipart/form-data; boundary=b")
			multipart.expect(400, "cannot be read", "POST /files", strings.TrimSuffix(form("kept", "a part"), "\r\n--b--\r\n"))
			multipart.expect(400, "no part", "POST /files", form())
			b.with("Content-Encoding", "gzip").expect(400, "cannot be read", "POST /files?path=kept", gzipped("a part")[:20])
			same(t, b.shell("ls -A; cat kept"), "kept\nwhole")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, s.tenant(t, strings.ReplaceAll(name, " ", "-")))
		})
	}
}
