// Package compat_test holds the promises of docs/reference/stability.md against the last release, which rigs/release builds.
package compat_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// released returns the path of a file in the folder that rigs/release made.
func released(t *testing.T, name string) string {
	t.Helper()
	dir := os.Getenv("SABLE_TEST_RELEASE")
	testenv.That(t, dir != "", "SABLE_TEST_RELEASE, which `make test-compat` sets")
	return filepath.Join(dir, name)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// output returns what cmd prints on stdout. An error has all that it printed.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%q: %w\n%s%s", cmd.Args, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func contains(text string, wanted ...string) error {
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			return fmt.Errorf("%q is not in %q", want, text)
		}
	}
	return nil
}

// sable is one release's command line, with a SABLE_HOME.
type sable struct {
	program, home string
	env           []string
}

func (s sable) command(args ...string) *exec.Cmd {
	cmd := exec.Command(s.program, args...)
	cmd.Env = append(os.Environ(), "SABLE_HOME="+s.home, "SABLE_GUEST="+s.program+"-guest")
	cmd.Env = append(cmd.Env, s.env...)
	return cmd
}

func (s sable) run(args ...string) (string, error) { return output(s.command(args...)) }

// must runs a command that has to succeed, and returns its stdout with no space around it.
func (s sable) must(t *testing.T, args ...string) string {
	t.Helper()
	text, err := s.run(args...)
	check(t, err)
	return strings.TrimSpace(text)
}

// prints runs a command, and looks for a text in its stdout.
func (s sable) prints(want string, args ...string) error {
	text, err := s.run(args...)
	if err != nil {
		return err
	}
	return contains(text, want)
}

// serve runs `sable serve` for as long as use takes.
func (s sable) serve(use func(server) error, args ...string) error {
	cmd := s.command(append([]string{"serve", "--strict=false", "--log-format=json", "--listen=127.0.0.1:0"}, args...)...)
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	var log bytes.Buffer
	lines := json.NewDecoder(io.TeeReader(stderr, &log))
	var line struct{ Msg, URL string }
	for err == nil && line.Msg != "listening" {
		err = lines.Decode(&line)
	}
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_, _ = io.Copy(&log, stderr)
	}()
	if err == nil {
		err = use(server(line.URL))
	}
	_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended already
	<-drained
	if err := errors.Join(err, cmd.Wait()); err != nil {
		return fmt.Errorf("%w\nthe server's log:\n%s", err, &log)
	}
	return nil
}

// server is the URL of a running `sable serve`.
type server string

// ask sends a request such as "GET /healthz", and returns the answer if it has the wanted status.
func (s server) ask(key, route, body string, status int) (string, error) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequest(method, string(s)+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+key)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != status {
		err = fmt.Errorf("%s gave %d, not %d: %s", route, response.StatusCode, status, answer)
	}
	return string(answer), err
}

// answers looks for texts in the answer to a request that must succeed.
func (s server) answers(key, route, body string, wanted ...string) error {
	answer, err := s.ask(key, route, body, http.StatusOK)
	if err != nil {
		return err
	}
	return contains(answer, wanted...)
}
