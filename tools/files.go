package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol"
)

func writeFile(ctx context.Context, sandbox *openSandbox, args input) (*Output, error) {
	if err := sandbox.Rewrite(ctx, expand(args.text("path")), []byte(args.text("content"))); err != nil {
		return nil, err
	}
	return &Output{Text: fmt.Sprintf("Wrote %d bytes to %s.", len(args.text("content")), termsafe.Line(args.text("path"), 500))}, nil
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
