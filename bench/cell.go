//go:build linux

package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os/exec"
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
	kernel, stopKernel, err := b.startPeer(jupyterClient, jupyterPackages)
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
		took, err := kernel(cell, cellValue)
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
