package render

import (
	"bufio"
	"bytes"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/auditlog"
)

// page lays out headings, details and quoted text. Quoted text has a mark on
// each line, so that output cannot pass for a record.
type page struct {
	out *bufio.Writer // keeps its first error for Flush

	midLine bool
	held    []byte // the end of quoted text, whose meaning depends on what follows
	crlf    bool   // show a terminal's line ends as plain ones
}

func (p *page) heading(r *auditlog.Record, format string, args ...any) {
	p.line(r.Time.Format("2006-01-02 15:04:05.000Z")+"  ", format, args)
}

func (p *page) detail(format string, args ...any) { p.line("    ", format, args) }

func (p *page) line(lead, format string, args []any) {
	p.endQuote()
	fmt.Fprintln(p.out, lead+termsafe.Line(fmt.Sprintf(format, args...), math.MaxInt))
}

// quote continues the quoted text, which may arrive cut at any byte.
func (p *page) quote(data []byte) {
	data = append(p.held, data...)
	whole := len(data)
	for i := whole - 1; i >= 0 && i > len(data)-utf8.UTFMax; i-- {
		if utf8.RuneStart(data[i]) {
			if !utf8.FullRune(data[i:]) || data[i] == '\r' && i == len(data)-1 {
				whole = i
			}
			break
		}
	}
	p.held = bytes.Clone(data[whole:])
	p.write(string(data[:whole]))
}

func (p *page) write(text string) {
	if p.crlf {
		text = strings.ReplaceAll(text, "\r\n", "\n")
	}
	for line := range strings.Lines(text) {
		if !p.midLine {
			fmt.Fprint(p.out, "    | ")
		}
		fmt.Fprint(p.out, termsafe.Text(line))
		p.midLine = !strings.HasSuffix(line, "\n")
	}
}

func (p *page) endQuote() {
	p.write(string(p.held))
	if p.midLine {
		fmt.Fprintln(p.out)
	}
	p.midLine, p.held, p.crlf = false, nil, false
}
