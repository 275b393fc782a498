package server

import (
	"io/fs"
	"net/http"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpskin"
)

type fileQuery struct {
	Path string `query:"path" required:"true" minLength:"1" doc:"Absolute, or relative to /workspace"`
}

type uploadQuery struct {
	Path string `query:"path" required:"true" minLength:"1" doc:"Absolute, or relative to /workspace"`
	Mode string `query:"mode" pattern:"^0?[0-7]{3}$" doc:"Permissions in octal; by default the old file's, or 644"`
}

type folderQuery struct {
	Path string `query:"path" default:"/workspace"`
}

func (s *Server) addFileRoutes() {
	act(s, answering(httpskin.BytesType, s.operation("GET "+sandboxPath+"/files", "download", "Download a file")), download)

	upload := s.operation(routeUpload, "upload", "Create or replace a file")
	upload.RequestBody = &huma.RequestBody{Content: map[string]*huma.MediaType{httpskin.BytesType: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}}}
	act(s, upload, func(x *exchange, in *uploadQuery) error {
		mode, _ := strconv.ParseUint(in.Mode, 8, 32) // 0 if there is none
		return x.box.Upload(x.ctx(), in.Path, x.r.Body, fs.FileMode(mode))
	})
	act(s, s.operation("DELETE "+sandboxPath+"/files", "remove", "Remove a file or a folder"), func(x *exchange, in *fileQuery) error {
		return x.box.Remove(x.ctx(), in.Path)
	})
	answer(s, s.operation("GET "+sandboxPath+"/entries", "listEntries", "List a folder"), func(x *exchange, in *folderQuery) (*api.Entries, error) {
		entries, err := x.box.Entries(x.ctx(), in.Path)
		return &api.Entries{Entries: entries}, err
	})
}

func download(x *exchange, in *fileQuery) error {
	err := httpskin.Download(x.w, "", func() error { return x.box.Download(x.ctx(), in.Path, x.w) })
	if err != nil && x.w.status != 0 {
		x.cause = err
		panic(http.ErrAbortHandler) // a part of a file must not look like the whole
	}
	return err
}
