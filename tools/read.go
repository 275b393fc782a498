package tools

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/termsafe"
)

const (
	maxFileText = 20 << 10
	// maxScanned bounds the bytes of a file in which lines are counted.
	maxScanned = 1 << 30
)

var errEnough = errors.New("the rest of the file is not needed")

func readFile(ctx context.Context, sandbox *openSandbox, args input) (*Output, error) {
	// Models that must give every argument send 0 for none.
	offset, limit := args.integer("offset"), args.integer("limit")
	if offset < 0 || limit < 0 {
		return nil, errors.New("offset is the first line, from 1, and limit is a count of lines; for a file's end, use the command tail")
	}
	file, sink := io.Pipe()
	downloaded := make(chan error, 1)
	go func() {
		err := sandbox.Download(ctx, args.text("path"), sink)
		sink.CloseWithError(err)
		downloaded <- err
	}()
	out, err := view(file, offset, limit)
	file.CloseWithError(errEnough)
	if err := <-downloaded; err != nil && !errors.Is(err, errEnough) {
		return nil, withRemedy(err)
	}
	return out, err
}

// view shows a file as an image, as a description or as some of its lines.
func view(file io.Reader, offset, limit int64) (*Output, error) {
	head, err := io.ReadAll(io.LimitReader(file, maxImageBytes+1))
	if err != nil {
		return nil, err
	}
	out := &Output{}
	if mime, _, _ := imageType(head); mime != "" {
		whole, err := io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(head), file), maxImageFile+1))
		if err != nil {
			return nil, err
		}
		out.Text = out.attach(whole)
		return out, nil
	}
	mark, encoding := encodingOf(head)
	text := bufio.NewReaderSize(encoding.NewDecoder().Reader(io.MultiReader(bytes.NewReader(head[len(mark):]), file)), maxFileText)
	start, _ := text.Peek(maxFileText) // less at the file's end, and readFile learns of any other error
	switch {
	case len(start) == 0:
		out.Text = "(the file is empty)"
	case binary(start):
		length := fmt.Sprintf("%d bytes", len(head))
		if len(head) > maxImageBytes {
			length = "more than " + bytesize.Format(maxImageBytes)
		}
		out.Text = fmt.Sprintf("(a binary file of %s that starts with %q; read it with code)", length, head[:min(len(head), 16)])
	default:
		out.Text, err = showLines(text, offset, limit, maxScanned)
	}
	if err != nil {
		return nil, err
	}
	return out, nil
}

// excerpt gathers the lines of a file that a model is shown.
type excerpt struct {
	first, limit int64 // limit is 0 for as many as fit
	text         strings.Builder
	shown        int64
	full         bool  // the next line did not fit
	longLine     int64 // the bytes of the first line, if not even that fits
}

// add takes the next line that was asked for: its start, and its whole size.
func (e *excerpt) add(start []byte, size int64) {
	line := spell(string(start))
	if e.text.Len()+len(line) > maxFileText || int64(len(start)) < size {
		e.full = true
		if e.shown > 0 {
			return
		}
		e.longLine, line = size, strings.ToValidUTF8(line[:min(len(line), maxFileText)], "")
	}
	e.text.WriteString(line)
	e.shown++
}

func (e *excerpt) wants(number int64) bool {
	return number >= e.first && !e.full && (e.limit == 0 || e.shown < e.limit)
}

// showLines reads up to scan bytes. Unless all of the file was asked for and fits, a last line says which lines these are, and of how many.
func showLines(file *bufio.Reader, offset, limit, scan int64) (string, error) {
	e := &excerpt{first: max(offset, 1), limit: limit}
	var lines int64
	var start []byte
	var err error
	for err == nil && scan > 0 {
		var size int64
		start = start[:0]
		for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull) && size < scan; {
			var piece []byte
			piece, err = file.ReadSlice('\n')
			size += int64(len(piece))
			if len(start) <= maxFileText && e.wants(lines+1) {
				start = append(start, piece...)
			}
		}
		if size > 0 {
			lines, scan = lines+1, scan-size
			if e.wants(lines) {
				e.add(start, size)
			}
		}
	}
	total, whole := fmt.Sprint(lines), errors.Is(err, io.EOF)
	switch {
	case !whole && scan > 0:
		return "", err
	case !whole && e.shown == 0:
		return "", fmt.Errorf("the file is too large to find line %d in it; use a command such as sed -n or tail", e.first)
	case !whole:
		total = "at least " + total
	case e.shown == 0:
		return "", fmt.Errorf("the file ends at line %d; give an offset up to that", lines)
	case !e.full && offset == 0 && limit == 0:
		return e.text.String(), nil
	}
	last := e.first + e.shown - 1
	note := fmt.Sprintf("lines %d-%d of %s", e.first, last, total)
	if e.longLine > 0 {
		note += fmt.Sprintf("; line %d is cut, and has %d bytes: read the rest of it with code", last, e.longLine)
	}
	if e.full && last < lines {
		note += fmt.Sprintf("; no more fit, so go on with offset %d", last+1)
	}
	return strings.TrimSuffix(e.text.String(), "\n") + "\n[" + note + "]", nil
}

// spell escapes a file's text. Line ends stay as they are, since the model may write the text back.
func spell(text string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		body, crlf := strings.CutSuffix(line, "\r\n")
		kept.WriteString(termsafe.Text(body))
		if crlf {
			kept.WriteString("\r\n")
		}
	}
	return kept.String()
}
