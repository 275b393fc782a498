package dockerfile_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/images/dockerfile"
	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestWhatIsNotSupportedIsRefusedBeforeAnyStep(t *testing.T) {
	withShell(t)
	for line, want := range map[string]string{
		"RUN --mount=type=secret,id=a true":           "RUN --mount=type=secret is not supported",
		"RUN --mount=type=ssh true":                   "RUN --mount=type=ssh is not supported",
		"RUN --network=host true":                     "RUN --network=host is not supported",
		"RUN --security=insecure true":                "RUN --security=insecure is not supported",
		"RUN --device=a/b=c true":                     "device",
		"COPY --parents a /":                          "COPY --parents is not supported",
		"COPY --exclude=b a /":                        "COPY --exclude is not supported",
		"ADD https://files.test/a.git /":              "ADD of a git repository is not supported",
		"ADD --checksum=md5:00 http://files.test/a /": "no checksum",
		"COPY --chmod=999 a /":                        "no mode",
		"COPY --from=7 a /":                           "no earlier stage",
		"EXPOSE http":                                 "http",
		"FROM --platform=linux/s390x sh":              "--platform",
		"FETCH a":                                     "unknown instruction: FETCH",
	} {
		if progress := (job{text: "FROM sh\nRUN true\n" + line}).fails(t, "Dockerfile:3: ", want); progress != "" {
			t.Errorf("%s was refused only after %q", line, progress)
		}
	}
	job{text: "# syntax=other/frontend\nFROM sh"}.fails(t, `"other/frontend" is not supported`)
	job{text: "FROM sh", options: dockerfile.Options{Target: "none"}}.fails(t, `no stage "none"`)
	job{text: "FROM sh", tag: "Not A Name"}.fails(t, "not an image name")
	job{text: "# nothing\n"}.fails(t, "Dockerfile")
}

// ran returns the numbers of the lines with a RUN or a COPY that was not cached.
func ran(progress string) (lines string) {
	for _, match := range regexp.MustCompile(`(?m)^=> Dockerfile:(\d+): (?:RUN|COPY).*$`).FindAllStringSubmatch(progress, -1) {
		if !strings.HasSuffix(match[0], "(cached)") {
			lines += match[1]
		}
	}
	return lines
}

func TestAStepRunsAgainOnlyIfItCouldDiffer(t *testing.T) {
	withShell(t)
	dir := folder(t, "a=1", "ignored=1", ".dockerignore=ignored")
	j := job{dir: dir, text: `FROM sh AS first
ARG WORD
RUN echo same > /made; echo $WORD > /other
FROM sh
COPY --from=first /made /
COPY . /app
COPY --link .dockerignore /linked`}
	_, first, err := j.try(t)
	must(t, err)
	must(t, os.Chtimes(dir+"/a", time.Time{}, time.Unix(1, 0)))
	write(t, dir, "ignored", "2")
	progress, again, err := j.try(t)
	must(t, err)
	same(t, ran(progress), "")
	same(t, again, first)

	for _, c := range []struct {
		change func()
		want   string
	}{
		{func() { write(t, dir, "a", "2"); must(t, os.Chtimes(dir+"/a", time.Time{}, time.Unix(1, 0))) }, "6"},
		{func() { must(t, os.Chmod(dir+"/a", 0o755)) }, "6"},
		{func() { must(t, os.Rename(dir+"/a", dir+"/b")) }, "6"},
		{func() { j.options.Args = map[string]string{"WORD": "new"} }, "3"},
		{func() { j.options.Args["http_proxy"], j.options.Args["UNUSED"] = "http://proxy.test", "x" }, ""},
		{func() { j.text = strings.Replace(j.text, "echo same", "echo changed", 1) }, "356"},
		{func() { j.text = strings.Replace(j.text, "COPY . ", "COPY --chown=app . ", 1) }, "6"},
		{func() { j.noCache = true }, "3567"},
		{func() { j.noCache, j.spec.Tenant = false, "other" }, "3567"},
	} {
		c.change()
		same(t, ran(j.run(t)), c.want)
	}
	same(t, added(t)["/app/b"], "755 7:8 0 2")
}

func TestNothingOutsideTheContextIsRead(t *testing.T) {
	withShell(t)
	outside := folder(t, "canary=outside", "Dockerfile=FROM scratch")
	dir := folder(t, "absolute -> "+outside, "relative -> ../"+filepath.Base(outside), "sub/canary=inside")
	for _, source := range []string{"absolute/canary", "relative/canary", "../" + filepath.Base(outside) + "/canary", outside} {
		job{dir: dir, text: "FROM sh\nCOPY " + source + " /got"}.fails(t, "is not among the files")
		job{dir: dir, text: "FROM sh\nRUN --mount=source=" + source + ",target=/got true"}.fails(t, "is not among the files")
	}
	job{dir: dir, text: "FROM sh\nCOPY */canary /got/"}.run(t)
	same(t, added(t)["/got/canary"], "644 0:0 0 inside")

	must(t, os.Symlink(outside+"/Dockerfile", dir+"/Dockerfile"))
	job{dir: dir}.fails(t, "cannot read", "escapes")

	// The step's line comes after its sources are listed, and before they are copied.
	onCopy := func(do func()) func(string) {
		return func(progress string) {
			if strings.Contains(progress, "COPY") {
				do()
			}
		}
	}
	job{dir: dir, text: "FROM sh\nCOPY sub /edited", watch: onCopy(func() { write(t, dir, "sub/canary", "edited") })}.fails(t, "changed while it was read")
	job{dir: dir, text: "FROM sh\nCOPY sub/canary /swapped", watch: onCopy(func() {
		must(t, errors.Join(os.Remove(dir+"/sub/canary"), os.Symlink(outside+"/canary", dir+"/sub/canary")))
	})}.fails(t, `cannot read "sub/canary"`)
}

func TestADestinationStaysInTheImage(t *testing.T) {
	withShell(t)
	outside, err := os.MkdirTemp("/tmp", "outside")
	must(t, err)
	defer os.RemoveAll(outside)
	dir := folder(t, "file=x", "links/up -> ../../.."+outside, "links/loop -> loop", ".wh.name")
	write(t, dir, "through.tar", string(imagetest.Tar("out -> "+outside, "out/unpacked=y")))
	write(t, dir, "above.tar", string(imagetest.Tar("../above")))
	job{dir: dir, text: "FROM sh\nCOPY links /links\nCOPY file /links/up/\nADD through.tar /"}.run(t)
	files := added(t)
	same(t, []string{files[outside+"/file"], files[outside+"/unpacked"], files["/tmp"]}, []string{"644 0:0 0 x", "644 0:0 0 y", "1777 0:0 5 "})
	if left, err := os.ReadDir(outside); len(left) > 0 || err != nil {
		t.Errorf("the host's folder has %v (%v)", left, err)
	}
	job{dir: dir, text: "FROM sh\nADD above.tar /a/"}.fails(t, "points outside")
	job{dir: dir, text: "FROM sh\nCOPY links /\nCOPY file /loop/"}.fails(t, "too many links")
	job{dir: dir, text: "FROM sh\nCOPY file /bin/sh/"}.fails(t, "is a file in the image")
	job{dir: dir, text: "FROM sh\nCOPY .wh.name /"}.fails(t, "stands for a deletion")
}

func TestCredentialsStayOutOfTheImage(t *testing.T) {
	withShell(t)
	dir := folder(t, ".env=KEY=hunter2", "harmless -> .env", ".ssh/id=hunter2", ".npmrc=fund=false\n//r.test/:_authToken=hunter2\n", ".env.example=KEY=")
	progress := job{dir: dir, text: "FROM sh\nCOPY . /app\nCOPY .e* /globbed/"}.run(t)
	has(t, progress, "left out", ".env, the secrets in .npmrc, .ssh", "Hide '!NAME'")
	files := added(t)
	has(t, files["/app/.npmrc"]+files["/globbed/.env.example"], "fund=false", "KEY=")
	if all := fmt.Sprint(files); strings.Contains(all, "hunter2") {
		t.Errorf("the image has a secret: %s", all)
	}
	for _, source := range []string{".env", "harmless", ".ssh/id"} {
		job{dir: dir, text: "FROM sh\nCOPY " + source + " /"}.fails(t, "is hidden", "Hide '!NAME'")
	}
	job{dir: dir, text: "FROM sh\nCOPY .env /", spec: sable.Spec{Hide: []string{"!.env"}}}.run(t)
	has(t, added(t)["/.env"], "hunter2")
}

func TestADockerfilesOwnIgnoreListComesFirst(t *testing.T) {
	withShell(t)
	dir := folder(t, "a", "b", ".dockerignore=a", "own.Dockerfile.dockerignore=\ufeffb\r\n",
		"own.Dockerfile=\ufeffFROM sh\r\nCOPY ? /\r\nCOPY <<EOF /c\r\nline\r\nEOF\r\n")
	job{dir: dir, options: dockerfile.Options{File: dir + "/own.Dockerfile"}}.run(t)
	same(t, added(t), listing{"/a": "644 0:0 0 ", "/c": "644 0:0 0 line\n"})
}

func TestAFailureNamesItsLineAndEndsWithItsOutput(t *testing.T) {
	withShell(t)
	progress, _, err := job{text: `FROM sh

RUN i=0; while [ $i -lt 500 ]; do echo line $((i+=1)); done; printf '\033]0;title\007\033c%s' last; exit 3`}.try(t)
	failed, ok := errors.AsType[*sable.StepError](err)
	if !ok || failed.Place != "Dockerfile:3" || strings.Contains(failed.Output, "line 1\n") {
		t.Fatalf("got %v", err)
	}
	has(t, err.Error(), "status 3", "line 500\n", "clast")
	has(t, progress, "line 1\n", "line 500\n")
	job{text: "FROM sh\nRUN while :; do :; done", spec: sable.Spec{Limits: sable.Limits{Timeout: time.Millisecond}}}.fails(t, "longer Limits.Timeout")
	if strings.ContainsAny(progress+err.Error(), "\x1b\a") {
		t.Errorf("a control character came through: %q", err)
	}
}

type recorder struct {
	mu     sync.Mutex
	events []sable.Event
}

func (r *recorder) Record(_ context.Context, event *sable.Event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, *event)
	return nil
}

func TestACommandIsASandboxLikeAnyOther(t *testing.T) {
	withShell(t)
	log := &recorder{}
	network := sable.Network{AllowHosts: []string{"api.test"}, Secrets: []string{"TOKEN@api.test"}, LookupSecret: func(string) string { return "hunter2-hunter2" }}
	j := job{spec: sable.Spec{Recorder: log, Network: network, Env: map[string]string{"NOT_FOR_BUILDS": "x"}}, text: `FROM sh
RUN export -p; echo changed > /etc/hosts; rm /etc/resolv.conf; echo "${TOKEN:+set}" > /token`}
	progress := j.run(t)
	has(t, progress, "export A='b'", "export HOME='/root'", "export TOKEN=", "export SSL_CERT_FILE=")
	if found := regexp.MustCompile(`hunter2|export (PYTHON|SABLE_|NOT_FOR_BUILDS|LANG|OMP)`).FindString(progress); found != "" {
		t.Errorf("the command has %s in %s", found, progress)
	}
	files := listing{}
	config := stored(t, built, files, shellLayers)
	same(t, files, listing{"/etc": "755 0:0 5 ", "/token": "644 0:0 0 set\n"})
	same(t, settings(t, config)["Env"], []any{"A=b", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"})

	var kinds []sable.EventKind
	for _, event := range log.events {
		kinds = append(kinds, event.Kind)
	}
	same(t, slices.Compact(kinds), []sable.EventKind{sable.EventOpened, sable.EventCall, sable.EventStream, sable.EventResult, sable.EventClosed})
	has(t, strings.Join(log.events[1].Call.Argv, " "), "/bin/sh -c export -p")
	same(t, ran(j.run(t)), "") // though the placeholder is another
	j.spec.Network.Secrets = nil
	same(t, ran(j.run(t)), "2")
}

func TestADownloadIsUnderTheNetworksRules(t *testing.T) {
	withShell(t)
	var asked atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/away":
			http.Redirect(w, r, "http://elsewhere.test/", http.StatusFound)
		case "/missing":
			http.NotFound(w, r)
		default:
			fmt.Fprint(w, asked.Add(1))
		}
	}))
	defer server.Close()
	network, url := reach(server)
	add := func(rest string) job { return job{text: "FROM sh\nADD " + rest, spec: sable.Spec{Network: network}} }
	job{text: "FROM sh\nADD " + url + "/a /"}.fails(t, "access to files.test", "Network.AllowHosts")
	add(url+"/away /").fails(t, "access to elsewhere.test")
	add(url+"/missing /").fails(t, "status 404")
	const sumOf1 = "--checksum=sha256:6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b "
	for range 2 { // the second needs no download
		add(sumOf1 + url + "/a /").run(t)
		same(t, added(t), listing{"/a": "600 0:0 0 1"})
	}
	add(sumOf1+url+"/a /other").fails(t, "has the checksum")
	for _, want := range []string{"3", "4"} {
		add(url + "/a /").run(t)
		same(t, added(t), listing{"/a": "600 0:0 0 " + want})
	}
}

func TestACacheMountLastsAndStaysOutOfTheImage(t *testing.T) {
	withShell(t)
	step := func(target, line string) job {
		return job{text: "FROM sh\nRUN --mount=type=cache,id=c,target=" + target + " cd " + target + "; " + line + "; echo has * > /seen; echo has *"}
	}
	step("/new/cache", "echo a > a; echo b > b; ln a /linked").run(t)
	same(t, added(t), listing{"/seen": "644 0:0 0 has a b\n", "/linked": "644 0:0 0 a\n"})
	step("/tmp", "rm b; echo c > c").run(t)
	same(t, added(t), listing{"/seen": "644 0:0 0 has a c\n"})

	other := step("/tmp", "true")
	other.spec.Tenant = "other"
	has(t, other.run(t), "\nhas *\n")
	fresh := step("/tmp", "echo d > d")
	fresh.noCache = true
	has(t, fresh.run(t), "\nhas d\n")
}

func TestConcurrentBuildsTakeTurnsWithALockedCache(t *testing.T) {
	testenv.Slow(t)
	withShell(t)
	const count = 8 // more than a cache keeps layers
	build := func(n int) job {
		return job{text: fmt.Sprintf("FROM sh\nRUN echo shared > /shared\nRUN --mount=type=cache,target=/c,sharing=locked echo > /c/%d; echo /c/* > /seen", n)}
	}
	var builds sync.WaitGroup
	for n := range count {
		builds.Go(func() {
			if progress, _, err := build(n).try(t); err != nil {
				t.Errorf("%v\n%s", err, progress)
			}
		})
	}
	builds.Wait()
	build(count).run(t)
	same(t, strings.Count(added(t)["/seen"], "/c/"), count+1)
}

func TestAnInterruptedBuildLeavesTheLastImageAndItsFinishedSteps(t *testing.T) {
	withShell(t)
	job{text: "FROM sh\nRUN echo old > /file"}.run(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	const start = "FROM sh\nRUN echo new > /file\n"
	_, _, err := job{ctx: ctx, text: start + "RUN echo half > /half; echo wait''ing; while :; do :; done", watch: func(progress string) {
		if strings.Contains(progress, "waiting") {
			cancel()
		}
	}}.try(t)
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	same(t, added(t), listing{"/file": "644 0:0 0 old\n"})
	same(t, ran(job{text: start}.run(t)), "")
	same(t, added(t), listing{"/file": "644 0:0 0 new\n"})
}

func TestTheCommandLine(t *testing.T) {
	withShell(t)
	cli := func(stdin string, args ...string) (string, error) {
		cmd := exec.Command(testenv.CLI(), args...)
		cmd.Stdin, cmd.Env = strings.NewReader(stdin), append(os.Environ(), "FROM_ENV=two")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	dir := folder(t, "file=three\n")
	out, err := cli("FROM sh AS a\nARG A FROM_ENV\nCOPY file /\nRUN echo $A $FROM_ENV >> /file\nFROM a\nRUN false",
		"image", "build", "-t", "one", "-t", "two:2", "-f", "-", "--build-arg", "A=one,1", "--build-arg", "FROM_ENV", "--target", "a", dir)
	must(t, err)
	has(t, out, "one:latest sha256:", "two:2 sha256:")
	out, err = cli("", "exec", "--backend", "native", "--image", "two:2", "--", "sh", "-c", "while read l; do echo $l; done < /file")
	must(t, err)
	has(t, out, "three\none,1 two\n")

	out, err = cli("FROM sh\nRUN echo why; exit 4", "image", "build", "-t", "one", "-f", "-", dir)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 125 {
		t.Errorf("got %v", err)
	}
	has(t, out, "  | why\nsable: Dockerfile:2: RUN echo why; exit 4: it ended with status 4\n")
	out, _ = cli("FROM sh\nADD http://files.test/a /", "image", "build", "-t", "one", "-f", "-", dir)
	has(t, out, "--allow-host")
}
