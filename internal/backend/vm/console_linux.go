package vm

import (
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/base/termsafe"
)

// console keeps some of what the VM and its monitor print.
type console struct {
	log   *headtail.Buffer
	ended chan struct{} // closed once the monitor is gone
}

// open returns the end for the monitor.
func (c *console) open() (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	c.log, c.ended = headtail.New(32<<10), make(chan struct{})
	go func() {
		defer close(c.ended)
		defer r.Close()
		_, _ = io.Copy(c.log, r)
	}()
	return w, nil
}

func (c *console) await(limit time.Duration) {
	select {
	case <-c.ended:
	case <-time.After(limit):
	}
}

func (c *console) end() string {
	log, _, _ := c.log.Bytes()
	return lastLines(string(log))
}

// lastLines is the end of a console, as one escaped line that fits in an error. It
// stops at a panic's reason, which a long trace follows, and before the restart.
func lastLines(log string) string {
	const room, separator = 450, " | "
	lines := strings.FieldsFunc(log, func(c rune) bool { return c == '\n' || c == '\r' })
	for _, last := range []struct {
		text string
		keep int
	}{{"Kernel panic - ", 1}, {"reboot: Restarting system", 0}} {
		if i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, last.text) }); i >= 0 {
			lines = lines[:i+last.keep]
		}
	}
	end := ""
	for _, line := range slices.Backward(lines) {
		line = termsafe.Line(strings.TrimSpace(line), room)
		if end == "" {
			end = line
		} else if len(line)+len(separator)+len(end) > room {
			break
		} else {
			end = line + separator + end
		}
	}
	return end
}
