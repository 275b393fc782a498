package tools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/exports"
)

// Link is the user's way to what a model has handed over.
type Link struct {
	URL string
	// Text tells the model where that is, and how long it lasts.
	Text string
}

// ExportFunc copies a sandbox's file to where the user can get it. The path is the model's.
type ExportFunc func(ctx context.Context, sandbox *sable.Sandbox, path string) (Link, error)

func (s *Set) exportFile(ctx context.Context, sandbox *sable.Sandbox, args input) (*Output, error) {
	export := s.Export
	if export == nil {
		export = s.exported.save
	}
	link, err := export(ctx, sandbox, args.text("path"))
	if errors.Is(err, sable.ErrIsDir) {
		return nil, fmt.Errorf("%w; pack a folder with tar or zip, and export that", err)
	} else if err != nil {
		return nil, withRemedy(err)
	}
	return &Output{Text: link.Text + " Tell the user where it is.", URL: link.URL}, nil
}

// localExports saves files for a user who is on this machine. They are never removed.
type localExports struct {
	mu   sync.Mutex
	used exports.Used
}

// save gives each file a new folder, so that it keeps its name and lies beside nothing.
func (l *localExports) save(ctx context.Context, sandbox *sable.Sandbox, path string) (Link, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	dir, err := statedir.Dir("exports")
	if err == nil {
		dir, err = os.MkdirTemp(dir, time.Now().Format("2006-01-02-150405-"))
	}
	if err != nil {
		return Link{}, err
	}
	file := filepath.Join(dir, exports.Name(path))
	if err := l.used.Save(file, func(w io.Writer) error { return sandbox.Download(ctx, path, w) }); err != nil {
		return Link{}, errors.Join(err, os.Remove(dir))
	}
	return Link{
		URL:  (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(file), "/")}).String(),
		Text: "A copy is on the user's machine, outside the sandbox, at " + termsafe.Text(file) + " .",
	}, nil
}
