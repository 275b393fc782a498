package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol"
)

func writeFile(ctx context.Context, sandbox *openSandbox, args input) (*Output, error) {
	if err := sandbox.Rewrite(ctx, expand(args.text("path")), []byte(args.text("content"))); err != nil {
		return nil, err
	}
	return sandbox.wrote(fmt.Sprintf("Wrote %d bytes to", len(args.text("content"))), args.text("path")), nil
}

// wrote tells of a write. It gives the whole path, since the shell may be in another folder.
func (o *openSandbox) wrote(what, file string) *Output {
	if file = expand(file); !path.IsAbs(file) {
		file = protocol.Workspace + "/" + strings.TrimPrefix(file, "./")
	}
	out := &Output{Text: what + " " + termsafe.Line(file, 500) + "."}
	if hint := o.WriteHint(file); hint != "" {
		out.Text += "\n[hint] " + hint
	}
	return out
}

func listFiles(ctx context.Context, sandbox *openSandbox, args input) (*Output, error) {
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
func expand(file string) string {
	if file == "~" || strings.HasPrefix(file, "~/") {
		return protocol.Home + file[1:]
	}
	return file
}

func withRemedy(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, sable.ErrIsDir) {
		return fmt.Errorf("%w; see what is there with list_files", err)
	}
	return err
}
