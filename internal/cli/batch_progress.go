package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/sable/sable/internal/cli/batch"
)

// batchProgress redraws one line on stderr, if that is a terminal.
type batchProgress struct {
	input *os.File
	shown bool
	begun time.Time

	mu    sync.Mutex
	tally batch.Tally
	total int // 0 if it is not known
	drawn bool
	done  bool
}

func newBatchProgress(input *os.File) *batchProgress {
	return &batchProgress{input: input, shown: term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb"}
}

// start must come before the input is read.
func (p *batchProgress) start() {
	p.begun = time.Now()
	if !p.shown {
		return
	}
	if from, err := p.input.Seek(0, io.SeekCurrent); err == nil {
		go func() {
			total := countJobs(p.input, from)
			p.mu.Lock()
			defer p.mu.Unlock()
			p.total = total
		}()
	}
	go func() {
		for p.draw() {
			time.Sleep(100 * time.Millisecond)
		}
	}()
}

func (p *batchProgress) draw() (again bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.done || p.tally == (batch.Tally{}) { // before the first job, an image may be on its way with progress of its own
		return !p.done
	}
	text := progressLine(p.tally, p.total, time.Since(p.begun))
	if width, _, _ := term.GetSize(int(os.Stderr.Fd())); width > 0 { // a line that wraps cannot be redrawn
		text = text[:min(len(text), width-1)]
	}
	fmt.Fprintf(os.Stderr, "\r%s\x1b[K", text)
	p.drawn = true
	return true
}

func progressLine(t batch.Tally, total int, took time.Duration) string {
	const width = 20
	done, rate := t.Lines(), float64(t.OK+t.NotOK)/took.Seconds()
	text := fmt.Sprintf("%d  %.1f/s", done, rate)
	if total >= max(done, 1) {
		text = fmt.Sprintf("[%-*s] %d/%d  %.1f/s", width, strings.Repeat("#", width*done/total), done, total, rate)
		if rate > 0 {
			text += fmt.Sprintf("  %s left", time.Duration(float64(total-done)/rate)*time.Second)
		}
	}
	return text + "  " + counts(t)
}

func counts(t batch.Tally) string {
	text := fmt.Sprint(t.OK, " ok")
	add := func(n int, what string) {
		if n > 0 {
			text += fmt.Sprintf(", %d %s", n, what)
		}
	}
	add(t.NotOK, "not ok")
	add(t.Skipped, "done before")
	add(t.Bad, "with no result")
	return text
}

func (p *batchProgress) update(tally batch.Tally) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tally = tally
}

// aside takes the bar off the screen while print runs.
func (p *batchProgress) aside(print func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
	p.drawn = false
	print()
}

func (p *batchProgress) report(err error) { p.aside(func() { sayError(err) }) }

func (p *batchProgress) finish() { p.aside(func() { p.done = true }) }

// summary is for after finish.
func (p *batchProgress) summary() string {
	return fmt.Sprintf("%s, in %s", counts(p.tally), time.Since(p.begun).Round(10*time.Millisecond))
}

// beside returns a writer to out, which leads to stdout and so perhaps to the bar's own terminal.
func (p *batchProgress) beside(out io.Writer) io.Writer {
	if !p.shown || !term.IsTerminal(int(os.Stdout.Fd())) {
		return out
	}
	return besideBar{p, out}
}

type besideBar struct {
	bar *batchProgress
	out io.Writer
}

func (b besideBar) Write(text []byte) (n int, err error) {
	b.bar.aside(func() { n, err = b.out.Write(text) })
	return n, err
}

// countJobs returns 0 if the input cannot be read twice.
func countJobs(input *os.File, from int64) int {
	info, err := input.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return 0
	}
	n, _ := batch.Count(io.NewSectionReader(input, from, info.Size()-from)) // the batch reports any error itself
	return n
}
