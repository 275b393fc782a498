package config

import (
	"encoding/json"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
)

// Request is what a caller asks of a template, through any front end.
type Request struct {
	Template     string
	Limits       Limits   // those that it sets
	AllowHosts   []string // nil keeps the template's
	Env          map[string]string
	Labels       map[string]string
	Files        []File
	User         string
	WritableRoot *bool // nil keeps the template's
	// Script is the code that the sandbox is made for, if that is known.
	Script *sable.Code
	// TrackHome is as in sable.Spec.
	TrackHome bool
	// WantsRoot asks for a writable root, unless the template says that it has none or cannot have one.
	WantsRoot bool
	// Only a private server takes these. Options are for Options.Decode, and HostEnv has the values of secrets.
	Options map[string]json.RawMessage
	HostEnv map[string]string
}

// File is written to a sandbox before code runs.
type File struct {
	Path    string
	Content []byte
}

// ParseRequest reads the body of POST /v1/sandboxes.
func ParseRequest(body *api.Setup) (r *Request, err error) {
	r = &Request{Template: body.Template, AllowHosts: body.AllowHosts, Env: body.Env, Labels: body.Labels, Options: body.Options, HostEnv: body.HostEnv}
	r.User, r.WritableRoot = body.User, body.WritableRoot
	if r.Limits, err = ParseLimits(body.Limits); err != nil {
		return nil, err
	}
	r.Files, err = ParseFiles(body.Files)
	return r, err
}

// ParseRun reads the body of POST /v1/run, or a batch's job. The request has a Script.
func ParseRun(body *api.Run) (*Request, error) {
	code, err := body.ToCode()
	if err != nil {
		return nil, err
	}
	r, err := ParseRequest(&body.Setup)
	if err != nil {
		return nil, err
	}
	r.Script = &code
	return r, nil
}

// ParseFiles reads the files of a request.
func ParseFiles(body []api.File) (files []File, err error) {
	for _, f := range body {
		content := f.ContentBase64
		if len(content) == 0 {
			content = []byte(f.Content)
		} else if f.Content != "" {
			return nil, errdefs.Invalidf("%.100q has both content and content_base64; give one", f.Path)
		}
		files = append(files, File{f.Path, content})
	}
	return files, nil
}
