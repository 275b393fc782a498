//go:build linux

package main

import (
	"cmp"
	"fmt"
	"html"
	"os"
	"runtime"
	"slices"
	"strings"
)

// bar is a way to run the snippet, as the chart shows it.
type bar struct{ name, detail, colour string }

const sableColour, bareColour, peerColour = "#0969da", "#24292f", "#afb8c1"

var (
	barBare        = bar{"python3 -c", "no sandbox", bareColour}
	barNative      = bar{"Sable server", "native, pooled", sableColour}
	barGvisor      = bar{"Sable server", "gVisor, pooled", sableColour}
	barDocker      = bar{"Sable server", "Docker, pooled", sableColour}
	barCold        = bar{"sable run", "native, cold", sableColour}
	barBubblewrap  = bar{"bubblewrap", "no limits", peerColour}
	barDockerRun   = bar{"docker run", "runc", peerColour}
	barDockerRunsc = bar{"docker run", "gVisor", peerColour}
	barLLMNew      = bar{"llm-sandbox", "new container", peerColour}
	barLLMReused   = bar{"llm-sandbox", "reused container", peerColour}
)

// writeChart leaves the file alone unless this run measured every bar.
func (b *bench) writeChart(path string) error {
	bars := []bar{barBare, barNative, barGvisor, barDocker, barCold, barBubblewrap, barDockerRun, barDockerRunsc, barLLMNew, barLLMReused}
	if i := slices.IndexFunc(bars, func(x bar) bool { return b.bars[x] == 0 }); i >= 0 {
		fmt.Fprintf(os.Stderr, "%s was not written, since this run has no time for %s (%s)\n", path, bars[i].name, bars[i].detail)
		return nil
	}
	slices.SortStableFunc(bars, func(x, y bar) int { return cmp.Compare(b.bars[x], b.bars[y]) })
	title, note := "Time to the result of "+snippet, fmt.Sprintf("Medians from one run on %d cores. Shorter is better.", runtime.NumCPU())
	if scale != 1 {
		note += fmt.Sprintf(" Only a rough run, at a scale of %g.", scale)
	}

	const width, margin, top, row, left, longest = 760, 24, 76, 30, 250, 410
	height := top + row*len(bars) + margin/2
	var svg strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	put(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="Helvetica, Arial, sans-serif" font-size="14" fill="#24292f">`, width, height)
	put(`<title>%s</title>`, html.EscapeString(title))
	put(`<rect width="%d" height="%d" rx="6" fill="#fff"/>`, width, height)
	put(`<text x="%d" y="34" font-size="18" font-weight="bold">%s</text>`, margin, html.EscapeString(title))
	put(`<text x="%d" y="56" font-size="13" fill="#57606a">%s</text>`, margin, note)
	for i, x := range bars {
		y, took := top+row*i, b.bars[x].Seconds()*1000
		length, digits := longest*float64(b.bars[x])/float64(b.bars[bars[len(bars)-1]]), 0
		if took < 100 {
			digits = 1
		}
		put(`<text x="%d" y="%d">%s</text><text x="%d" y="%[2]d" font-size="13" fill="#57606a">%[5]s</text>`, margin, y+15, x.name, margin+104, x.detail)
		put(`<rect x="%d" y="%d" width="%.1f" height="20" fill="%s"/>`, left, y, length, x.colour)
		put(`<text x="%.1f" y="%d">%.*f ms</text>`, left+length+8, y+15, digits, took)
	}
	put(`</svg>`)
	return os.WriteFile(path, []byte(svg.String()), 0o644)
}
