package tools

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol"
)

const maxFileText = 20 << 10

// head keeps the start of a file, and then stops the transfer.
type head struct{ data []byte }

var errEnough = errors.New("the rest of the file is not needed")

func (h *head) Write(p []byte) (int, error) {
	h.data = append(h.data, p...)
	if len(h.data) > maxImageBytes {
		return len(p), errEnough
	}
	return len(p), nil
}

func readFile(ctx context.Context, sandbox *sable.Sandbox, args input) (*Output, error) {
	var file head
	err := sandbox.Download(ctx, expand(args.text("path")), &file)
	length := fmt.Sprintf("%d bytes", len(file.data))
	if errors.Is(err, errEnough) {
		length = "more than " + bytesize.Format(maxImageBytes)
	} else if err != nil {
		return nil, withRemedy(err)
	}

	out := &Output{}
	start := file.data[:min(len(file.data), maxFileText)]
	switch mime, _, _ := imageType(file.data); {
	case mime != "":
		out.Text = out.attach(file.data)
	case len(start) == 0:
		out.Text = "(the file is empty)"
	case binary(start):
		out.Text = fmt.Sprintf("(a binary file of %s that starts with %q; read it with code)", length, start[:min(len(start), 16)])
	default:
		text, rest := fileText(file.data)
		out.Text = text
		if rest {
			out.Text += fmt.Sprintf("\n[... the rest is cut; the file has %s, so read parts of it with run_command or with code ...]", length)
		}
	}
	return out, nil
}

// binary takes text in an 8-bit encoding, or with a few escape sequences, for text.
func binary(data []byte) bool {
	controls := 0
	for _, b := range data {
		if b < '\t' || b > '\r' && b < ' ' && b != 0x1b {
			controls++
		}
	}
	return bytes.IndexByte(data, 0) >= 0 || controls*20 > len(data)
}

// fileText returns the start of a file as escaped text. Line ends stay as they
// are, since the model may write the text back.
func fileText(data []byte) (text string, rest bool) {
	var kept strings.Builder
	for line := range strings.Lines(string(data[:min(len(data), 2*maxFileText)])) {
		body, crlf := strings.CutSuffix(line, "\r\n")
		kept.WriteString(termsafe.Text(body))
		if crlf {
			kept.WriteString("\r\n")
		}
	}
	text = kept.String()
	if len(text) > maxFileText {
		return strings.ToValidUTF8(text[:maxFileText], ""), true
	}
	return text, false
}

func writeFile(ctx context.Context, sandbox *sable.Sandbox, args input) (*Output, error) {
	if err := sandbox.WriteFile(ctx, expand(args.text("path")), []byte(args.text("content"))); err != nil {
		return nil, err
	}
	return &Output{Text: fmt.Sprintf("Wrote %d bytes to %s.", len(args.text("content")), termsafe.Line(args.text("path"), 500))}, nil
}

func listFiles(ctx context.Context, sandbox *sable.Sandbox, args input) (*Output, error) {
	entries, err := sandbox.ReadDir(ctx, expand(cmp.Or(args.text("path"), ".")))
	if err != nil && (len(entries) == 0 || !errors.Is(err, sable.ErrInvalid)) { // a huge folder is listed in part
		return nil, withRemedy(err)
	}
	text := listing(entries)
	if err != nil {
		text += "\n[... and there are more that were not counted: " + termsafe.Line(err.Error(), 500) + " ...]"
	}
	return &Output{Text: cmp.Or(text, "(the folder is empty)")}, nil
}

// expand reads ~ as a shell does, where a literal reading would leave a folder named ~.
func expand(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return protocol.Home + path[1:]
	}
	return path
}

func withRemedy(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, sable.ErrIsDir) {
		return fmt.Errorf("%w; see what is there with list_files", err)
	}
	return err
}
