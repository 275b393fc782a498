package e2bapi

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/server/httpx"
)

const (
	filesPath = "/files"
	maxParts  = 10_000
)

func download(x *exchange) error {
	file := x.r.URL.Query().Get("path")
	if err := needPaths(file); err != nil {
		return err
	}
	file = x.resolve(file)
	x.w.Header().Set("Accept-Ranges", "none")
	// A client that sends If-Range, or asks for all from the start, expects the whole file.
	if part := x.r.Header.Get("Range"); part != "" && part != "bytes=0-" && x.r.Header.Get("If-Range") == "" {
		refusal := unsupported("ranges in a download", "fetch the whole file, or cut it with a command")
		refusal.Status = http.StatusRequestedRangeNotSatisfiable
		return refusal
	}
	return httpx.Download(x.w, path.Base(file), func() error { return x.sandbox.Download(x.ctx(), file, x.w) })
}

func upload(x *exchange) error {
	file := x.r.URL.Query().Get("path")
	body, err := x.decompressed()
	if err != nil {
		return err
	}
	metadata, attributes := map[string]string{}, map[string]string{}
	for header := range x.r.Header {
		if name, ok := strings.CutPrefix(strings.ToLower(header), "x-metadata-"); ok {
			metadata[name], attributes[metadataPrefix+name] = x.r.Header.Get(header), x.r.Header.Get(header)
		}
	}
	var written []object
	write := func(file string, content io.Reader) error {
		if file == "" || strings.HasSuffix(file, "/") {
			return errdefs.Invalidf("the path is empty or names a folder; name the file to write")
		}
		file = x.resolve(file)
		info := object{"name": path.Base(file), "path": file, "type": "file"}
		written = append(written, info)
		if len(metadata) > 0 {
			info["metadata"] = metadata
		}
		return x.sandbox.Put(x.ctx(), file, sable.NewEntry{Content: uploadReader{content}, Attributes: attributes})
	}
	if kind, parameters, _ := mime.ParseMediaType(x.r.Header.Get("Content-Type")); kind == "multipart/form-data" {
		err = eachFile(multipart.NewReader(body, parameters["boundary"]), file, write)
	} else {
		err = write(file, body)
	}
	if err != nil {
		return err
	}
	x.flushWatches()
	return x.reply(http.StatusOK, written)
}

// decompressed bounds what a small body can expand to.
func (x *exchange) decompressed() (io.Reader, error) {
	switch x.r.Header.Get("Content-Encoding") {
	case "", "identity":
		return x.r.Body, nil
	case "gzip":
		r, err := gzip.NewReader(x.r.Body)
		if err != nil {
			return nil, errBody(err)
		}
		return http.MaxBytesReader(nil, r, x.sandbox.Limits.Disk+api.MaxBody), nil
	}
	return nil, unsupported("that Content-Encoding", "send gzip, or none")
}

// eachFile writes the parts named "file": each to its filename, or the only one to file if that is given.
func eachFile(form *multipart.Reader, file string, write func(string, io.Reader) error) error {
	files := 0
	for range maxParts + 1 {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF && files == 0: //nolint:errorlint // a wrapped one is a form that was cut short
			return errdefs.Invalidf(`the form has no part named "file"; add one`)
		case err == io.EOF: //nolint:errorlint // as above
			return nil
		case err != nil:
			return errBody(err)
		case part.FormName() != "file":
			continue
		}
		files++
		if files > 1 && file != "" {
			return errdefs.Invalidf("the form has several files and the URL one path, so only the first was written; leave the path out")
		}
		// Part.FileName would drop the folders.
		_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if err := write(cmp.Or(file, parameters["filename"]), part); err != nil {
			return err
		}
	}
	return errdefs.Invalidf("the form has more than %d parts, and the rest were not written; send an archive and unpack it", maxParts)
}

// uploadReader keeps a bad body from counting as a failure of the server.
type uploadReader struct{ io.Reader }

func (c uploadReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = errBody(err)
	}
	return n, err
}

func errBody(err error) error {
	if p, ok := errors.AsType[*api.Problem](err); ok {
		return p
	} else if errors.As(err, new(*http.MaxBytesError)) {
		return api.DiskFull.Errorf("the upload is larger than the sandbox's disk; send less, or use a template with a larger disk limit")
	}
	return api.InvalidRequest.Errorf("the upload cannot be read (%.200s); send it again", err.Error())
}
