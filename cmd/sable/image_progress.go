package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/term"

	"github.com/sable/sable/internal/image"
	"github.com/sable/sable/internal/inert"
)

// pullProgress shows a pull. A terminal gets one line that is redrawn, and a
// log gets a line for each layer and one now and then in between.
type pullProgress struct {
	out      io.Writer
	terminal bool
	ref      string
	layers   int
	shown    time.Time
}

func newPullProgress(ref string) *pullProgress {
	return &pullProgress{out: os.Stderr, terminal: term.IsTerminal(int(os.Stderr.Fd())), ref: inert.Line(ref, 30)}
}

func (p *pullProgress) report(now image.Progress) {
	pause, format := 10*time.Second, "%s\n"
	if p.terminal {
		pause, format = 100*time.Millisecond, "\r%s\x1b[K"
	}
	if now.Layers == p.layers && time.Since(p.shown) < pause {
		return
	}
	p.layers, p.shown = now.Layers, time.Now()
	fmt.Fprintf(p.out, format, fmt.Sprintf("pulling %s: %d/%d layers, %s of %s", p.ref, now.Layers, now.TotalLayers,
		units.BytesSize(float64(now.Bytes)), units.BytesSize(float64(now.TotalBytes))))
}

// finish ends the line that was being redrawn.
func (p *pullProgress) finish() {
	if p.terminal && !p.shown.IsZero() {
		fmt.Fprintln(p.out)
	}
}
