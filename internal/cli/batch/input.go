package batch

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/textfile"
)

const (
	bom    = "\ufeff"
	spaces = " \t\r\n"
)

// line is one that is not blank.
type line struct {
	number  int
	text    []byte
	tooLong bool // and text is empty
}

// eachLine calls yield until that returns false. It holds no more than the largest request body of any line.
func eachLine(input io.Reader, yield func(line) bool) error {
	r := bufio.NewReaderSize(textfile.NewReader(input), 64<<10)
	if err := checkEncoding(r); err != nil {
		return err
	}
	for l := (line{number: 1}); ; {
		part, err := r.ReadSlice('\n')
		l.tooLong = l.tooLong || len(l.text)+len(part) > api.MaxBody+len(bom+"\r\n")
		if l.tooLong {
			l.text = nil
		} else {
			l.text = append(l.text, part...)
		}
		last := errors.Is(err, io.EOF)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		} else if err != nil && !last {
			return fmt.Errorf("cannot read line %d of the jobs: %w", l.number, err)
		}
		// Files that were joined have a byte order mark at the start of each part.
		l.text = bytes.Trim(bytes.TrimPrefix(l.text, []byte(bom)), spaces)
		if (l.tooLong || len(l.text) > 0) && !yield(l) || last {
			return nil
		}
		l = line{number: l.number + 1}
	}
}

// checkEncoding refuses at once an input of which every line would be bad.
func checkEncoding(r *bufio.Reader) error {
	start, err := r.Peek(2)
	switch text := string(start); {
	case err != nil && !errors.Is(err, io.EOF):
		return fmt.Errorf("cannot read the jobs: %w", err)
	case text == "\x1f\x8b":
		return errors.New("the jobs are compressed; pipe them in from `gzip -dc`")
	case strings.Contains(text, "\x00"):
		return errors.New("the jobs are in UTF-32, or in UTF-16 with no byte order mark; save them as UTF-8")
	}
	return nil
}

// readAhead reads on a goroutine of its own, since nothing can interrupt a read of a
// pipe. failure is valid once lines is closed.
func readAhead(ctx context.Context, input io.Reader) (_ <-chan line, failure *error) {
	lines, failure := make(chan line), new(error)
	go func() {
		defer close(lines)
		*failure = eachLine(input, func(l line) bool {
			select {
			case lines <- l:
				return true
			case <-ctx.Done():
				return false
			}
		})
	}()
	return lines, failure
}

// Count returns how many lines of input are not blank.
func Count(input io.Reader) (n int, err error) {
	err = eachLine(input, func(line) bool { n++; return true })
	return n, err
}
