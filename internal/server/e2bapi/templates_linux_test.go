package e2bapi_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sable/sable/internal/api/client/clienttest"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
)

// tinyImage has a shell and its built-in commands. The programs of a build's last step do nothing in it.
func tinyImage(more ...string) v1.Image {
	files := []string{
		"etc/passwd=root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n", "0755 1000:1000 home/user/", "1777 0:0 tmp/", "bin/bash -> sh",
		"0755 0:0 bin/mkdir=#!/bin/sh\n", "bin/chmod -> mkdir", "bin/find -> mkdir",
	}
	return imagetest.Image(imagetest.Shell(), imagetest.Tar(append(files, more...)...))
}

// store puts an archive in the image store of the server whose state is in dir.
func store(t *testing.T, dir, name string, archive io.Reader) {
	must(image.New(filepath.Join(dir, "home", "images")).Import(t.Context(), archive, name))
}

func storeTiny(t *testing.T, dir, name string) {
	store(t, dir, name, bytes.NewReader(imagetest.Save(map[string]v1.Image{name: tinyImage()})))
}

// pending is a build that has been asked for.
type pending struct {
	client
	TemplateID, BuildID string
}

func (c client) ask(name string) (p pending) {
	c.t.Helper()
	p.client = c
	same(c.t, json.Unmarshal([]byte(c.expect(202, "", "POST /v3/templates", `{"name":"`+name+`"}`)), &p), nil)
	return p
}

func (p pending) path() string { return "/templates/" + p.TemplateID + "/builds/" + p.BuildID }

// offer returns the path of the URL for the upload someHash.
func (p pending) offer(present string) string {
	p.t.Helper()
	var link struct{ URL string }
	same(p.t, json.Unmarshal([]byte(p.expect(201, `"present":`+present, "GET /templates/"+p.TemplateID+"/files/"+someHash, "")), &link), nil)
	return strings.TrimPrefix(link.URL, p.url)
}

func (p pending) start(recipe string) pending {
	p.t.Helper()
	p.expect(202, "", "POST /v2"+p.path(), recipe)
	return p
}

// until returns the build's status, with its log, once that has any of the words.
func (p pending) until(words ...string) (status string) {
	p.t.Helper()
	eventually(p.t, "the build", func() bool {
		status = p.expect(200, "", "GET "+p.path()+"/status", "")
		for _, word := range append(words, `"status":"ready"`, `"status":"error"`) {
			if strings.Contains(status, word) {
				return true
			}
		}
		return false
	})
	return status
}

// runs is a recipe that runs lines on the default base.
func runs(lines ...string) string {
	var steps []any
	for _, line := range lines {
		steps = append(steps, map[string]any{"type": "RUN", "args": []string{line}})
	}
	return `{"fromImage":"e2bdev/base","steps":` + string(must(json.Marshal(steps))) + `}`
}

func with(recipe, fields string) string { return "{" + fields + "," + recipe[1:] }

func (c client) build(name, recipe string) {
	c.t.Helper()
	has(c.t, c.ask(name).start(recipe).until(), `"status":"ready"`)
}

func (c client) from(template string) box {
	c.t.Helper()
	return c.create(`{"templateID":"` + template + `"}`)
}

// read returns a file of a new sandbox from the template.
func (c client) read(template, file string) string {
	c.t.Helper()
	b := c.from(template)
	defer c.expect(204, "", "DELETE "+b.path(), "")
	return b.expect(200, "", "GET /files?path="+file, "")
}

// filesWith lists the files beneath dir that hold text. One may go while it looks.
func filesWith(dir, text string) (found []string) {
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
				found = append(found, path)
			}
		}
		return nil
	})
	return found
}

const (
	// hang stops a step until its build is stopped. The shell prints the word in other letters than the log shows the step in.
	hang     = `echo "han"ging; while :; do kill -STOP $$; done`
	someHash = "00000000000000000000000000000000000000000000000000000000000000aa"
	password = "hush-hush"
)

// privateRegistry serves one image to whoever has the password, and repeats any other in its refusal.
// The image team/claim has the same configuration, so it names that image's layers, but its blobs are others.
func privateRegistry(t *testing.T) (host string) {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	open := httptest.NewServer(handler)
	defer open.Close()
	private := tinyImage("private=for one tenant")
	for repository, img := range map[string]v1.Image{"app": private, "claim": withConfigOf{tinyImage(), private}} {
		same(t, remote.Write(must(name.ParseReference(open.Listener.Addr().String()+"/team/"+repository)), img), nil)
	}
	guarded := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, given, _ := r.BasicAuth(); given {
		case password:
			handler.ServeHTTP(w, r)
		case "":
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
		default:
			http.Error(w, "not "+given, http.StatusBadRequest)
		}
	}))
	t.Cleanup(guarded.Close)
	return guarded.Listener.Addr().String()
}

// withConfigOf is an image with another's configuration.
type withConfigOf struct {
	v1.Image
	other v1.Image
}

func (c withConfigOf) RawConfigFile() ([]byte, error) { return c.other.RawConfigFile() }
func (c withConfigOf) Digest() (v1.Hash, error)       { return partial.Digest(c) }

func (c withConfigOf) RawManifest() ([]byte, error) {
	manifest := must(c.Manifest()).DeepCopy()
	manifest.Config = must(c.other.Manifest()).Config
	return json.Marshal(manifest)
}

func TestBuilds(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	host, mounted := privateRegistry(t), t.TempDir()
	same(t, os.Chmod(mounted, 0o755), nil)
	s := serve(t, `
templates:
  default: {backend: native, pool: 0}
  closed: {backend: native, writable_root: false}
  small: {backend: native, env: {FROM: operator}, volumes: ["`+mounted+`:/data"], allow_hosts: [allowed.test], limits: {memory: 64m, max_timeout: 30s}}
tenants:
  bases: {base_images: ["`+host+`/team/*", "tiny:1"]}
  neighbour: {base_images: ["`+host+`/team/app", "`+host+`/team/claim"]}
  off: {base_images: []}
  closed: {templates: [closed]}
  policy: {templates: [default, small], build_template: small}
  storage: {max_storage: 1m}
  quota: {max_sandboxes: 1}
`)
	storeTiny(t, s.dir, "e2bdev/base")
	storeTiny(t, s.dir, "tiny:1")
	for name, check := range map[string]func(*testing.T, client){
		"tenants": func(t *testing.T, c client) {
			const line = `read mark </proc/sys/kernel/random/uuid; echo $mark >mark`
			other, p := s.tenant(t, "stranger"), c.ask("own")
			c.stranger().expect(200, "", "PUT "+p.offer("false"), "bytes")
			has(t, p.start(runs(line)).until(), `"status":"ready"`)
			for _, id := range []string{p.TemplateID, "own", "tenants%2Fown"} {
				for route, body := range map[string]string{
					"GET /v2/templates/%s": "", "GET /templates/%s/tags": "", "GET /templates/%s/builds": "", "GET /templates/aliases/%s": "",
					"GET /templates/%s/files/" + someHash: "", "GET /templates/%s/builds/" + p.BuildID + "/status": "",
					"POST /v2/templates/%s/builds/" + p.BuildID: runs(), "DELETE /templates/%s": "",
				} {
					same(t, other.expect(404, "", fmt.Sprintf(route, id), body), other.expect(404, "", fmt.Sprintf(route, "none"), body))
				}
				c.expect(200, p.TemplateID, "GET /v2/templates/"+id, "")
			}
			other.expect(404, "no such template", "POST /sandboxes", `{"templateID":"`+p.TemplateID+`"}`)
			other.expect(404, "no such template", "POST /templates/tags", `{"target":"`+p.TemplateID+`","tags":["a"]}`)
			same(t, other.do("GET /v2/templates", ""), "200 []")
			theirs := other.ask("own")
			theirs.offer("false")
			other.expect(404, "no such template", "POST /v2"+theirs.path(), `{"fromTemplate":"`+p.TemplateID+`"}`)
			has(t, theirs.start(runs(line)).until(), `"status":"ready"`)

			first := c.read("own", "mark")
			same(t, other.read("own", "mark") == first, false)
			c.build("again", runs(line))
			same(t, c.read("again", "mark"), first)
			c.build("again", with(runs(line), `"force":true`))
			forced := c.read("again", "mark")
			same(t, forced == first, false)
			c.build("own", runs(line))
			same(t, c.read("own", "mark"), forced)
			has(t, c.v1().expect(200, "", "GET /v1/audit", ""), "random/uuid")
		},
		"uploads": func(t *testing.T, c client) {
			p, anyone := c.ask("copies"), c.stranger()
			link := p.offer("false")
			anyone.expect(401, "URL is wrong", "PUT "+link[:len(link)-4], "bytes")
			anyone.expect(401, "URL is wrong", "PUT "+strings.Replace(link, someHash, "b"+someHash[1:], 1), "bytes")
			anyone.expect(200, "", "PUT "+link, "no archive")
			p.offer("true")
			copies := `{"fromImage":"e2bdev/base","steps":[{"type":"COPY","args":["a/*","to","root","0600"],"filesHash":"` + someHash + `"}]}`
			has(t, p.start(copies).until(), `"status":"error"`, "not a tar archive", `"step":"1"`)
			p = c.ask("copies")
			anyone.expect(200, "", "PUT "+p.offer("true"), string(imagetest.Tar("a/file=plain")))
			has(t, p.start(copies).until(), `"status":"ready"`)
			has(t, c.from("copies").expect(200, "", statCall, `{"path":"to/file"}`), `"permissions":"-rw-------","owner":"root"`)
			c.expect(400, "64 hex digits", "GET /templates/copies/files/..%2F..%2Flock", "")
			s.sable(t, "key", "revoke", c.key())
			anyone.expect(401, "revoked", "PUT "+link, "bytes")
			same(t, strings.Contains(s.Log(), link[strings.Index(link, "token="):]), false)
		},
		"bases": func(t *testing.T, c client) {
			p := c.ask("based")
			for _, image := range []string{"e2bdev/base", "tiny:2", host + "/teams/app", host + "/team/../app"} {
				c.expect(403, "base_images", "POST /v2"+p.path(), `{"fromImage":"`+image+`"}`)
			}
			login := func(password string) string {
				return `{"fromImage":"` + host + `/team/app","fromImageRegistry":{"type":"registry","username":"me","password":"` + password + `"}}`
			}
			c.expect(400, "AWS keys", "POST /v2"+p.path(), `{"fromImage":"tiny:1","fromImageRegistry":{"type":"aws","awsSecretAccessKey":"`+password+`"}}`)
			has(t, p.start(login(password+"-wrong")).until(), `"status":"error"`, "not PASSWORD", `"step":"base"`)
			c.build("stored", `{"fromImage":"docker.io/library/tiny:1"}`)
			c.build("based", login(password))
			same(t, c.read("based", "/private"), "for one tenant")
			neighbour := s.tenant(t, "neighbour")
			has(t, neighbour.ask("based").start(`{"fromImage":"`+host+`/team/app"}`).until(), `"status":"error"`, "denied access")
			has(t, neighbour.ask("claimed").start(strings.Replace(login(password), "/app", "/claim", 1)).until(), `"status":"error"`, "damaged at its source")
			same(t, fmt.Sprint(filesWith(s.dir, password)), "[]")
			for tenant, words := range map[string]string{"off": "may not build", "closed": "writable_root: false"} {
				refused := s.tenant(t, tenant).ask("none")
				has(t, refused.do("POST /v2"+refused.path(), runs()), words)
			}
		},
		"policy": func(t *testing.T, c client) {
			var p pending
			same(t, json.Unmarshal([]byte(c.expect(202, "", "POST /v3/templates", `{"name":"large","memoryMB":4096,"cpuCount":8}`)), &p), nil)
			p.client = c
			has(t, p.start(runs("[ ! -e /data ] && echo $FROM >from")).until(), `"status":"ready"`, "allows less than was asked for")
			has(t, c.v1().expect(200, "", "GET /v1/audit", ""), `"allow_hosts":["allowed.test"]`) // of the steps, so far
			b := c.from("large")
			b.expect(200, "FILE_TYPE_DIRECTORY", statCall, `{"path":"/data"}`)
			has(t, c.expect(200, "", "GET "+b.path(), ""), `"memoryMB":64`, `"cpuCount":1`, `"allowOut":["allowed.test"]`, `"templateID":"`+p.TemplateID)
			c.expect(403, "`memoryMB` is", "POST /sandboxes", `{"templateID":"large","memoryMB":65}`)
			c.expect(403, "`network.allowOut` has", "POST /sandboxes", `{"templateID":"large","network":{"allowOut":["site.test"]}}`)
			c.v1().expect(200, `"stdout":"operator\n"`, "POST /v1/run", `{"template":"large","language":"bash","code":"read from <~/from; echo $from"}`)
			c.expect(400, "end it first", "DELETE /templates/large", "")
			has(t, c.ask("hog").start(runs(`x=a; for i in 1 2 3 4; do for j in 1 2 3 4 5 6 7; do x=$x$x; done; done`)).until(), `"status":"error"`, "memory limit of 64MiB")
		},
		"variables": func(t *testing.T, c client) {
			set := func(pairs string) string {
				return `{"fromImage":"e2bdev/base","steps":[{"type":"ENV","args":[` + pairs + `]},{"type":"RUN","args":["echo \"$V\" >value"]}]}`
			}
			c.build("set", set(`"W","w","V","$W ${A}c ${NONE:-$W} ${W:+set}${NONE:+set} $(id) $$"`))
			same(t, c.read("set", "value"), "w bc w set $(id) $$\n")
			has(t, c.ask("set").start(set(`"V","${A#b}"`)).until(), `"status":"error"`, "${A#b}")
			has(t, c.ask("set").start(set(`"V","x"`+strings.Repeat(`,"V","$V$V$V$V"`, 30))).until(), `"status":"error"`, "128 KiB")
		},
		"storage": func(t *testing.T, c client) {
			fill := func(file string) string {
				return `x=a; for i in 1 2 3; do for j in 1 2 3 4 5 6; do x=$x$x; done; done; echo $x$x >` + file
			}
			c.build("kept", runs(fill("one")))
			has(t, c.ask("kept").start(runs(fill("two"))).until(), `"status":"error"`, "max_storage")
			same(t, len(c.read("kept", "one")), 512<<10+1)
			p := c.ask("other")
			c.stranger().expect(429, "max_storage", "PUT "+p.offer("false"), strings.Repeat("x", 600<<10))
			c.expect(204, "", "DELETE /templates/kept", "")
			has(t, p.start(runs(fill("two"))).until(), `"status":"ready"`)
		},
		"quota": func(t *testing.T, c client) {
			b, first := c.create("{}"), c.ask("slow")
			c.expect(429, "max_sandboxes", "POST /v2"+first.path(), runs())
			c.expect(204, "", "DELETE "+b.path(), "")
			has(t, first.start(runs(hang)).until(`"hanging"`), `"status":"building"`)
			c.expect(429, "max_sandboxes", "POST /sandboxes", "{}")
			c.expect(400, "status is building", "POST /v2"+first.path(), runs())
			second := c.ask("slow")
			eventually(t, "the first to make way", func() bool { return strings.HasPrefix(c.do("POST /v2"+second.path(), runs()), "202") })
			has(t, first.until(), `"status":"error"`, "a later one")
			has(t, second.until(), `"status":"ready"`)
		},
		"failures": func(t *testing.T, c client) {
			p := c.ask("failing").start(runs("echo one", "echo two; exit 7"))
			has(t, p.until(), `"status":"error"`, `"step":"2"`, "status 7")
			c.expect(404, "no ready build", "GET /templates/aliases/failing", "")
			var all, rest struct{ LogEntries []struct{ Message string } }
			same(t, json.Unmarshal([]byte(p.until()), &all), nil)
			same(t, json.Unmarshal([]byte(c.expect(200, "", "GET "+p.path()+"/status?logsOffset=2&limit=3", "")), &rest), nil)
			same(t, fmt.Sprint(rest.LogEntries), fmt.Sprint(all.LogEntries[2:5]))
			c.expect(200, `"logEntries":[]`, "GET "+p.path()+"/status?level=error&logsOffset=1", "")
			failed := c.ask("failing").start(with(runs("echo one"), `"startCmd":"echo no\"\"pe; exit 3","readyCmd":"false"`))
			has(t, failed.until(), `"status":"error"`, "echo one (cached)", "status 3", "nope", `"step":"finalize"`)
			p = c.ask("bad")
			for recipe, words := range map[string]string{
				`{}`: "one base", with(runs(), `"novel":1`): "novel", `{"fromImage":"a","steps":[{"type":"SHELL"}]}`: "SHELL",
				`{"fromImage":"a","steps":[{"type":"ENV","args":["a"]}]}`: "step 1", `{"fromImage":"A B"}`: "not an image name", `{"fromTemplate":"default"}`: "names no image",
			} {
				c.expect(400, words, "POST /v2"+p.path(), recipe)
			}
			for _, name := range []string{"", "base", "default", "a/b", "a b", "a:" + p.BuildID} {
				c.expect(400, `"code":400`, "POST /v3/templates", `{"name":"`+name+`"}`)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, s.tenant(t, name))
		})
	}
}

func TestBuildsAcrossARestart(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const config, mark = "templates: {default: {backend: native, pool: 0}}", "of the build that was cut off"
	dir := t.TempDir()
	storeTiny(t, dir, "e2bdev/base")
	killed, err := clienttest.Serve(testenv.CLI(), dir, config, "--strict=false")
	testenv.That(t, err == nil, fmt.Sprintf("a back end that works (%v)", err))
	defer killed.Stop() //nolint:errcheck // it has been killed
	c := (&server{killed, dir}).tenant(t, "acme")
	c.build("kept:v1", runs("echo old >file"))
	cut := c.ask("kept:v1").start(runs("echo "+mark+" >file", hang))
	has(t, cut.until(`"hanging"`), `"status":"building"`)
	images := filepath.Join(dir, "home", "images")
	same(t, len(filesWith(images, mark)) > 0, true)
	same(t, syscall.Kill(killed.PID, syscall.SIGKILL), nil)
	eventually(t, "its end", func() bool { return syscall.Kill(killed.PID, 0) != nil })

	c = serveIn(t, dir, config).tenant(t, "acme")
	cut.client = c
	has(t, cut.until(), `"status":"error"`, "the server stopped", "hanging")
	same(t, c.read("kept:v1", "file"), "old\n")
	same(t, fmt.Sprint(filesWith(images, mark)), "[]")
	c.expect(204, "", "DELETE /templates/kept", "")
	same(t, len(must(image.New(images).List())), 1)
	same(t, fmt.Sprint(filesWith(filepath.Join(dir, "home", "templates"), "{")), "[]")
}

// Both SDKs build a Dockerfile on an image that has apt, and run what they have built.
func TestOfficialClientsBuild(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	clients(t)
	root := os.Getenv("SABLE_TEST_APT_ROOT")
	testenv.That(t, root != "", "SABLE_TEST_APT_ROOT=$(rigs/apt-image)")
	s := serve(t, "templates: {default: {backend: native, pool: 0}}")
	archive := must(os.Open(root))
	defer archive.Close()
	store(t, s.dir, "e2bdev/base", archive)
	drive(t, "python", s, "sync", byURL(s), python, "build")
	drive(t, "javascript", s, "js", byURL(s), javaScript, "build")
}
