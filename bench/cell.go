//go:build linux

package main

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable"
	"github.com/sable/sable/audit"
	"github.com/sable/sable/native"
)

func init() { benchmarks["cell"] = liveCell }

//go:embed cell.py
var jupyterClient string

var jupyterPackages = []string{"ipykernel==7.4.0", "jupyter_client==8.10.0"}

const cell, cellValue = "1 + 1", "2"

// liveCell times a trivial cell in a live sandbox, with every limit and the audit
// log on, against ipykernel with no sandbox.
func liveCell(b *bench) (err error) {
	kernel, stopKernel, err := b.startKernel()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopKernel()) }()

	ctx := context.Background()
	log, err := audit.Open(audit.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	box, err := sable.Open(ctx, native.New(), sable.Spec{Recorder: log})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Close()) }()
	server := &mcp.CommandTransport{Command: exec.Command(b.sable, "mcp", "--backend", "native")}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil).Connect(ctx, server, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, session.Close()) }()

	// The kernel's time is taken inside its client, so that the pipe to it does not count.
	var kernelTimes []time.Duration
	times, err := medians(1000, func() error {
		result, err := box.Run(ctx, sable.Code{Source: cell})
		if err == nil && (len(result.Results) != 1 || string(result.Results[0].Data["text/plain"]) != `"`+cellValue+`"`) {
			err = fmt.Errorf("the cell gave %+v", result)
		}
		return err
	}, func() error {
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "execute_python", Arguments: map[string]string{"code": cell}})
		if err == nil && result.Content[0].(*mcp.TextContent).Text != cellValue {
			err = fmt.Errorf("the tool gave %+v", result.Content[0])
		}
		return err
	}, func() error {
		took, err := kernel()
		kernelTimes = append(kernelTimes, took)
		return err
	})
	if err != nil {
		return err
	}
	baseline := percentile(kernelTimes[1:], 50)
	b.compare("trivial cell", times[0], "ipykernel", baseline, 0.5)
	b.compare("trivial cell over MCP", times[1], "ipykernel", baseline, 0)
	return nil
}

// startKernel starts ipykernel and jupyter_client. run times one cell.
func (b *bench) startKernel() (run func() (time.Duration, error), stop func() error, err error) {
	packages, err := b.installJupyter()
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(b.python, "-c", jupyterClient)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+packages, "HOME="+b.dir)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, nil, err
	}
	answers := bufio.NewReader(out)
	run = func() (took time.Duration, err error) {
		if _, err = fmt.Fprintln(in, cell); err == nil {
			_, err = fmt.Fscanf(answers, cellValue+" %d\n", &took)
		}
		return took, err
	}
	return run, func() error {
		in.Close()
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("jupyter_client: %w\n%s", err, &stderr)
		}
		return nil
	}, nil
}

// installJupyter returns a folder with the packages, which it keeps in the user's cache.
func (b *bench) installJupyter() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "sable-bench", strings.Join(jupyterPackages, ","))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	part := fmt.Sprint(dir, ".", os.Getpid())
	defer os.RemoveAll(part)
	pip := append([]string{"-m", "pip", "install", "--quiet", "--target", part}, jupyterPackages...)
	if out, err := exec.Command(b.python, pip...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: it needs pip to install %s: %.500s", errMissing, jupyterPackages, out)
	}
	return dir, os.Rename(part, dir)
}
