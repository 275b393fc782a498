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
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/wall"
)

const (
	maxFileText = 20 << 10
	maxListed   = 200
)

// head keeps the start of a file, and then stops the transfer.
type head struct{ data []byte }

var errEnough = errors.New("the rest of the file is not needed")

func (h *head) Write(p []byte) (int, error) {
	if h.data = append(h.data, p...); len(h.data) > maxImageBytes {
		return len(p), errEnough
	}
	return len(p), nil
}

func readFile(ctx context.Context, box *sable.Sandbox, args map[string]string) (*Output, error) {
	var file head
	err := box.Download(ctx, expand(args["path"]), &file)
	length := fmt.Sprintf("%d bytes", len(file.data))
	if errors.Is(err, errEnough) {
		length = "more than " + size(maxImageBytes)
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
		if out.Text = text; rest {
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

// fileText returns the start of a file as inert text. Line ends stay as they
// are, since the model may write the text back.
func fileText(data []byte) (text string, rest bool) {
	var kept strings.Builder
	for line := range strings.Lines(string(data[:min(len(data), 2*maxFileText)])) {
		body, crlf := strings.CutSuffix(line, "\r\n")
		if kept.WriteString(inert.Text(body)); crlf {
			kept.WriteString("\r\n")
		}
	}
	if text = kept.String(); len(text) > maxFileText {
		return strings.ToValidUTF8(text[:maxFileText], ""), true
	}
	return text, false
}

func writeFile(ctx context.Context, box *sable.Sandbox, args map[string]string) (*Output, error) {
	if err := box.WriteFile(ctx, expand(args["path"]), []byte(args["content"])); err != nil {
		return nil, err
	}
	return &Output{Text: fmt.Sprintf("Wrote %d bytes to %s.", len(args["content"]), inert.Line(args["path"], 500))}, nil
}

func listFiles(ctx context.Context, box *sable.Sandbox, args map[string]string) (*Output, error) {
	entries, err := box.ReadDir(ctx, expand(cmp.Or(args["path"], ".")))
	if err != nil && (len(entries) == 0 || !errors.Is(err, sable.ErrInvalid)) { // a huge folder is listed in part
		return nil, withRemedy(err)
	}
	text := list(entries[:min(len(entries), maxListed)], maxFileText, func(e sable.DirEntry) string {
		name := inert.Line(e.Name, 255)
		switch {
		case e.Mode.IsDir():
			return name + "/"
		case e.Mode&fs.ModeSymlink != 0:
			return name + " -> " + inert.Line(e.Link, 255)
		case e.Mode.IsRegular():
			return fmt.Sprintf("%s (%d bytes)", name, e.Size)
		}
		return name + " (not a regular file)"
	})
	if len(entries) > maxListed {
		text += fmt.Sprintf("\n[... at least %d more entries are cut; search them with find in run_command ...]", len(entries)-maxListed)
	}
	return &Output{Text: cmp.Or(text, "(the folder is empty)")}, nil
}

// expand reads ~ as a shell does, where a literal reading would leave a folder named ~.
func expand(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return wall.Home + path[1:]
	}
	return path
}

func withRemedy(err error) error {
	if errors.Is(err, fs.ErrNotExist) || strings.HasSuffix(err.Error(), "is a directory") {
		return fmt.Errorf("%w; see what is there with list_files", err)
	}
	return err
}
