// Package clienttest starts the real `sable serve` for tests and benchmarks of its clients.
package clienttest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// Server is a running `sable serve` on loopback.
type Server struct {
	URL string
	PID int

	program, log string
	env          []string
	process      *os.Process
	ended        chan error
}

var listening = regexp.MustCompile(`listening.*?(https?://[\d.]+:\d+)`)

// Serve starts program with the config's text, and keeps its state and its log in dir.
func Serve(program, dir, config string, flags ...string) (*Server, error) {
	s := &Server{
		program: program, log: filepath.Join(dir, "serve.log"), ended: make(chan error, 1),
		env: append(os.Environ(), "SABLE_HOME="+filepath.Join(dir, "home")),
	}
	file := filepath.Join(dir, "sable.yaml")
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return nil, err
	}
	log, err := os.Create(s.log)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(program, append([]string{"serve", "--listen", "127.0.0.1:0", "--config", file}, flags...)...)
	cmd.Env, cmd.Stderr = s.env, log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s.process, s.PID = cmd.Process, cmd.Process.Pid
	go func() { s.ended <- cmd.Wait() }()
	for late := time.After(2 * time.Minute); ; {
		select {
		case <-s.ended:
			return nil, fmt.Errorf("the server did not start: %s", s.Log())
		case <-late:
			return nil, errors.Join(fmt.Errorf("the server never said where it listens: %s", s.Log()), s.Stop())
		case <-time.After(10 * time.Millisecond):
		}
		if found := listening.FindStringSubmatch(s.Log()); found != nil {
			s.URL = found[1]
			return s, nil
		}
	}
}

// Log returns what the server has logged.
func (s *Server) Log() string {
	text, _ := os.ReadFile(s.log)
	return string(text)
}

// Key makes a key for a tenant.
func (s *Server) Key(tenant string) (string, error) {
	cmd := exec.Command(s.program, "key", "create", "--tenant", tenant)
	cmd.Env = s.env
	key, err := cmd.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("sable key create: %s", failed.Stderr)
	}
	return strings.TrimSpace(string(key)), err
}

// Stop ends the server, and returns an error unless it drained and exited with 0.
func (s *Server) Stop() error {
	_ = s.process.Signal(syscall.SIGTERM) // if it has ended, its status tells
	defer time.AfterFunc(time.Minute, func() { _ = s.process.Kill() }).Stop()
	return <-s.ended
}
