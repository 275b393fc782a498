//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// startPeer starts a Python program that has those packages. For each line that
// run sends, it must print the answer that is wanted and the nanoseconds that took.
func (b *bench) startPeer(program string, needs []string, args ...string) (run func(line, want string) (time.Duration, error), stop func() error, err error) {
	packages, err := b.install(needs)
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(b.python, append([]string{"-c", program}, args...)...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+packages, "HOME="+b.dir)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, nil, err
	}
	answers := bufio.NewReader(out)
	run = func(line, want string) (took time.Duration, err error) {
		if _, err = fmt.Fprintln(in, line); err == nil {
			_, err = fmt.Fscanf(answers, want+" %d\n", &took)
		}
		return took, err
	}
	return run, func() error {
		in.Close()
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("%s: %w\n%s", needs, err, &stderr)
		}
		return nil
	}, nil
}

// install returns a folder with the packages, which it keeps in the user's cache.
func (b *bench) install(packages []string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "sable-bench", strings.Join(packages, ","))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	part := fmt.Sprint(dir, ".", os.Getpid())
	defer os.RemoveAll(part)
	pip := append([]string{"-m", "pip", "install", "--quiet", "--target", part}, packages...)
	if out, err := exec.Command(b.python, pip...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: it needs pip to install %s: %.500s", errMissing, packages, out)
	}
	return dir, os.Rename(part, dir)
}
