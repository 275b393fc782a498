package build

import (
	"archive/tar"
	"io"
	"strings"
)

// Has reports whether a path leads to anything.
func Has(files Files, name string) bool {
	_, e, _ := resolve(files, name)
	return e != nil
}

// ReadAll joins the regular files that match a glob, up to a bound, each on lines of its own. It passes over what cannot be read.
func ReadAll(files Files, pattern string) string {
	const most = 1 << 20
	var text strings.Builder
	names, _ := glob(files, pattern)
	for _, name := range names {
		_, e, _ := resolve(files, name)
		if e == nil || e.Typeflag != tar.TypeReg || text.Len() >= most {
			continue
		}
		if r, err := e.Open(); err == nil {
			_, _ = io.CopyN(&text, r, int64(most-text.Len())) // most end sooner
			r.Close()
			text.WriteString("\n")
		}
	}
	return text.String()
}
