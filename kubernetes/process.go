package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"

	streamprotocol "k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/base/termsafe"
)

// errCut means that a process's connection ended with no exit status from the container runtime.
var errCut = errors.New("the connection through the API server and the kubelet was cut")

// process is the standard input and output of a process in a pod. Read gives io.EOF once the process has succeeded.
type process struct {
	io.Reader
	io.Writer
	end func(readErr error)
}

// Close cuts the connection, which ends the process's input.
func (p *process) Close() error {
	p.end(errCut)
	return nil
}

// openProcess does an "exec" of command in a container, or an "attach" to the container's own process. ctx bounds only the start.
func (c *cluster) openProcess(ctx context.Context, action, pod, container string, command ...string) (p *process, err error) {
	request := c.request(http.MethodGet, "pods").Name(pod).SubResource(action).Param("container", container).
		Param("stdin", "true").Param("stdout", "true").Param("stderr", "true")
	for _, argument := range command {
		request.Param("command", argument)
	}
	err = withRetries(ctx, func() error {
		// The API server passes version 4 through to the container runtime, where it would translate version 5.
		executor, err := remotecommand.NewWebSocketExecutorForProtocols(c.rest, http.MethodGet, request.URL().String(), streamprotocol.StreamProtocolV4Name)
		if err == nil {
			p, err = startProcess(ctx, executor)
		}
		return err
	})
	return p, err
}

// startProcess returns once the executor has connected, which shows in its first read of the input.
func startProcess(ctx context.Context, executor remotecommand.Executor) (*process, error) {
	running, cancel := context.WithCancel(context.Background())
	running, wrap := traced(running)
	input, stdin := io.Pipe()
	stdout, output := io.Pipe()
	end := func(readErr error) {
		input.CloseWithError(net.ErrClosed)
		output.CloseWithError(readErr)
		cancel()
	}
	connected, failed := make(chan struct{}), make(chan error, 1)
	go func() {
		stderr := headtail.New(8 << 10)
		err := executor.StreamWithContext(running, remotecommand.StreamOptions{
			Stdin: &notifyingReader{input, sync.OnceFunc(func() { close(connected) })}, Stdout: output, Stderr: stderr,
		})
		if upgrade, ok := errors.AsType[*httpstream.UpgradeFailureError](err); ok {
			err = upgrade.Cause // which it does not unwrap to
		}
		if err != nil {
			failed <- wrap(err)
		}
		end(ending(err, stderr))
	}()
	select {
	case <-connected:
		return &process{Reader: stdout, Writer: stdin, end: end}, nil
	case err := <-failed:
		return nil, err
	case <-ctx.Done():
		cancel()
		return nil, ctx.Err()
	}
}

// ending returns the error for the read that follows a process's last output.
func ending(err error, stderr *headtail.Buffer) error {
	if _, exited := errors.AsType[exec.CodeExitError](err); exited {
		return fmt.Errorf("%w: %s", err, termsafe.LastLine(string(stderr.Take()), 300))
	} else if err != nil {
		return fmt.Errorf("%w (%s)", errCut, termsafe.Line(err.Error(), 300))
	}
	return io.EOF
}

type notifyingReader struct {
	reader io.Reader
	onRead func()
}

func (r *notifyingReader) Read(b []byte) (int, error) {
	r.onRead()
	return r.reader.Read(b)
}
