package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/image"
)

// transferProgress shows a pull or a push. A terminal gets one line that is redrawn, and a
// log gets a line for each layer and one now and then in between.
type transferProgress struct {
	out       io.Writer
	terminal  bool
	verb, ref string
	layers    int
	shown     time.Time
}

func newTransferProgress(verb, ref string) *transferProgress {
	return &transferProgress{out: os.Stderr, terminal: term.IsTerminal(int(os.Stderr.Fd())), verb: verb, ref: termsafe.Line(ref, 30)}
}

func (p *transferProgress) report(now image.Progress) {
	pause, format := 10*time.Second, "%s\n"
	if p.terminal {
		pause, format = 100*time.Millisecond, "\r%s\x1b[K"
	}
	if now.Layers == p.layers && time.Since(p.shown) < pause {
		return
	}
	p.layers, p.shown = now.Layers, time.Now()
	fmt.Fprintf(p.out, format, fmt.Sprintf("%s %s: %d/%d layers, %s of %s", p.verb, p.ref, now.Layers, now.TotalLayers,
		bytesize.Format(now.Bytes), bytesize.Format(now.TotalBytes)))
}

// finish ends the line that was being redrawn.
func (p *transferProgress) finish() {
	if p.terminal && !p.shown.IsZero() {
		fmt.Fprintln(p.out)
	}
}
