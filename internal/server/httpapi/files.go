package httpapi

import (
	"fmt"
	"io/fs"
	"net/http"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpx"
	"github.com/sable/sable/internal/server/service"
)

type fileQuery struct {
	Path string `query:"path" required:"true" minLength:"1" doc:"Absolute, or relative to the working directory"`
}

type downloadQuery struct {
	Path     string `query:"path" required:"true" minLength:"1" doc:"Absolute, or relative to the working directory"`
	WithMode bool   `query:"with_mode" doc:"Give the permissions in octal in the header Sable-Mode, unless the path is a link"`
}

type uploadQuery struct {
	Path string `query:"path" required:"true" minLength:"1" doc:"Absolute, or relative to the working directory"`
	Mode string `query:"mode" pattern:"^0?[0-7]{3}$" doc:"Permissions in octal; by default the old file's, or 644"`
}

type putFolderQuery struct {
	Path string `query:"path" required:"true" minLength:"1" doc:"Absolute, or relative to the working directory"`
	Mode string `query:"mode" pattern:"^0?[0-7]{3}$" doc:"Permissions in octal; by default the old folder's, or 755"`
}

type linkQuery struct {
	Path   string `query:"path" required:"true" minLength:"1" doc:"Absolute, or relative to the working directory"`
	Target string `query:"target" required:"true" minLength:"1" doc:"What the link leads to, which need not exist"`
}

type folderQuery struct {
	Path string `query:"path" default:"."`
}

type walkQuery struct {
	Path  string `query:"path" default:"."`
	Depth int    `query:"depth" minimum:"1" maximum:"65536" default:"65536" doc:"1 is the folder's own entries"`
}

type watchQuery struct {
	Path      string `query:"path" default:"."`
	Recursive bool   `query:"recursive" doc:"Watch the folders beneath it too"`
}

type moveQuery struct {
	Path string `query:"path" required:"true" minLength:"1" doc:"Absolute, or relative to the working directory"`
	To   string `query:"to" required:"true" minLength:"1" doc:"The new path, on the same mount"`
}

// fileOperation is operation for a file call, which may name its user.
func (s *Server) fileOperation(route, id, text string) huma.Operation {
	op := s.operation(route, id, text)
	op.Parameters = append(op.Parameters, &huma.Param{Name: "user", In: "query", Description: "In place of the sandbox's", Schema: &huma.Schema{Type: huma.TypeString}})
	op.Middlewares = append(op.Middlewares, func(ctx huma.Context, next func(huma.Context)) {
		x := exchangeOf(ctx.Context())
		x.r = x.r.WithContext(sable.WithUser(x.ctx(), ctx.Query("user")))
		next(ctx)
	})
	return op
}

func (s *Server) addFileRoutes() {
	act(s, answering(httpx.BytesType, s.fileOperation("GET "+sandboxPath+"/files", "download", "Download a file")), download)

	upload := s.fileOperation(routeUpload, "upload", "Create or replace a file. Parents are made. The old file stays whole if the upload fails.")
	upload.RequestBody = &huma.RequestBody{Content: map[string]*huma.MediaType{httpx.BytesType: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}}}
	act(s, upload, func(x *exchange, in *uploadQuery) error {
		return x.sandbox.Put(x.ctx(), in.Path, sable.NewEntry{Content: x.r.Body, Perm: parseMode(in.Mode)})
	})
	act(s, s.fileOperation("PUT "+sandboxPath+"/folders", "putFolder", "Make a folder, or set its permissions. Parents are made."), func(x *exchange, in *putFolderQuery) error {
		return x.sandbox.Put(x.ctx(), in.Path, sable.NewEntry{Folder: true, Perm: parseMode(in.Mode)})
	})
	act(s, s.fileOperation("PUT "+sandboxPath+"/links", "putLink", "Create or replace a symbolic link"), func(x *exchange, in *linkQuery) error {
		return x.sandbox.Put(x.ctx(), in.Path, sable.NewEntry{Link: in.Target})
	})
	act(s, s.fileOperation("DELETE "+sandboxPath+"/files", "remove", "Remove a file or a folder. A folder goes with all that it holds."), func(x *exchange, in *fileQuery) error {
		return x.sandbox.Remove(x.ctx(), in.Path)
	})
	answer(s, s.fileOperation("GET "+sandboxPath+"/entries", "listEntries", "List a folder"), func(x *exchange, in *folderQuery) (*api.Entries, error) {
		found, err := x.sandbox.ReadDir(x.ctx(), in.Path)
		entries := make([]api.Entry, len(found))
		for i, e := range found {
			entries[i] = api.EntryOf(sable.FileInfo{DirEntry: e})
		}
		return &api.Entries{Entries: entries}, err
	})
	answer(s, s.fileOperation("GET "+sandboxPath+"/walk", "walk", "List a folder and those beneath it. Each folder comes before what it holds, and names are relative to path. It answers 400 if there is too much to list."), func(x *exchange, in *walkQuery) (*api.Entries, error) {
		found, err := x.sandbox.Walk(x.ctx(), in.Path, in.Depth)
		entries := make([]api.Entry, len(found))
		for i, info := range found {
			entries[i] = api.EntryOf(info)
		}
		return &api.Entries{Entries: entries}, err
	})
	answer(s, s.fileOperation("GET "+sandboxPath+"/stat", "stat", "Describe a file, a folder or a link. A link is not followed."), func(x *exchange, in *fileQuery) (*api.Entry, error) {
		info, err := x.sandbox.Stat(x.ctx(), in.Path)
		return new(api.EntryOf(info)), err
	})
	act(s, s.fileOperation("POST "+sandboxPath+"/folders", "mkdir", "Make a folder that does not exist yet. Parents are made. It answers 409 if the folder exists."), func(x *exchange, in *fileQuery) error {
		return x.sandbox.Mkdir(x.ctx(), in.Path)
	})
	act(s, s.fileOperation("POST "+sandboxPath+"/move", "move", "Rename a file, a folder or a link. It works within one mount, replaces any file at the target, and makes parents."), func(x *exchange, in *moveQuery) error {
		return x.sandbox.Move(x.ctx(), in.Path, in.To)
	})
	act(s, answering(eventStreamType, s.fileOperation("GET "+sandboxPath+"/watch", "watch", "Stream the changes in a folder. The folder is watched once the header arrives. A sandbox may have 16 watches.")), s.streamChanges)
}

func (s *Server) streamChanges(x *exchange, in *watchQuery) error {
	ctx, cancel := service.Until(x.ctx(), s.Service.Draining())
	defer cancel()
	watch, err := x.sandbox.Watch(ctx, in.Path, in.Recursive)
	if err != nil {
		return err
	}
	defer watch.Close()
	stream := newEventStream(x.w)
	defer stream.Stop()
	err = stream.send(keepAlive) // the header tells the client that the folder is watched
	for err == nil {
		var changes []sable.WatchEvent
		changes, err = watch.Next()
		for _, change := range changes {
			_ = stream.send(event(api.EventChange, api.ChangeOf(change))) // a failure ends ctx
		}
	}
	return s.endStream(x, stream, nil, err)
}

// parseMode returns nil if the query has no mode.
func parseMode(octal string) *fs.FileMode {
	mode, err := strconv.ParseUint(octal, 8, 32)
	if err != nil {
		return nil
	}
	return new(fs.FileMode(mode))
}

func download(x *exchange, in *downloadQuery) error {
	if in.WithMode {
		// If this fails, the download says why.
		if entry, err := x.sandbox.Stat(x.ctx(), in.Path); err == nil && entry.Mode.IsRegular() {
			x.w.Header().Set("Sable-Mode", fmt.Sprintf("%04o", entry.Mode.Perm()))
		}
	}
	err := httpx.Download(x.w, "", func() error { return x.sandbox.Download(x.ctx(), in.Path, x.w) })
	if err != nil && x.w.status != 0 {
		x.cause = err
		panic(http.ErrAbortHandler) // a part of a file must not look like the whole
	}
	return err
}
