package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/termsafe"
)

func writeFile(ctx context.Context, sandbox *openSandbox, args input) (*Output, error) {
	if err := sandbox.Rewrite(ctx, args.text("path"), []byte(args.text("content"))); err != nil {
		return nil, err
	}
	return sandbox.wrote(fmt.Sprintf("Wrote %d bytes to", len(args.text("content"))), args.text("path")), nil
}

// wrote tells of a write. It gives the whole path, since the shell may be in another folder.
func (o *openSandbox) wrote(what, file string) *Output {
	if !path.IsAbs(file) {
		file = strings.TrimSuffix(o.WorkDir(), "/") + "/" + strings.TrimPrefix(file, "./")
	}
	out := &Output{Text: what + " " + termsafe.Line(file, 500) + "."}
	if hint := o.WriteHint(file); hint != "" {
		out.Text += "\n[hint] " + hint
	}
	return out
}

func listFiles(ctx context.Context, sandbox *openSandbox, args input) (*Output, error) {
	entries, err := sandbox.ReadDir(ctx, cmp.Or(args.text("path"), "."))
	if err != nil && (len(entries) == 0 || !errors.Is(err, sable.ErrInvalid)) { // a huge folder is listed in part
		return nil, withRemedy(err)
	}
	text := listing(entries)
	if err != nil {
		text += "\n[... and there are more that were not counted: " + termsafe.Line(err.Error(), 500) + " ...]"
	}
	return &Output{Text: cmp.Or(text, "(the folder is empty)")}, nil
}

// expand reads a ~ in the path as a shell does, where a literal reading would leave a folder named ~.
func (o *openSandbox) expand(ctx context.Context, args input) error {
	file := args.text(filePath.name)
	if file != "~" && !strings.HasPrefix(file, "~/") {
		return nil
	}
	home, err := o.Home(ctx, args.text(fileUser.name))
	args[filePath.name] = home + file[1:]
	return err
}

// withRoot tells a model that a file tool was refused for want of root, which it can have.
func (o *openSandbox) withRoot(t *tool, user string, err error) error {
	if o.writableRoot && user == "" && o.User() != "root" && slices.Contains(t.parameters, fileUser) && errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf(`%w; for a file of root's, add "user": "root"`, err)
	}
	return err
}

func withRemedy(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, sable.ErrIsDir) {
		return fmt.Errorf("%w; see what is there with list_files", err)
	}
	return err
}
