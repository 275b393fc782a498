package docker

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io"
)

// archived is an entry of a tar archive, the one form in which the API takes files.
type archived struct {
	tar.Header
	content []byte
}

func archive(entries []archived) io.Reader {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		e.Typeflag, e.Size = cmp.Or(e.Typeflag, tar.TypeReg), int64(len(e.content))
		_ = w.WriteHeader(&e.Header) // a buffer takes all, and the daemon refuses an archive that is not whole
		_, _ = w.Write(e.content)
	}
	_ = w.Close()
	return &out
}
