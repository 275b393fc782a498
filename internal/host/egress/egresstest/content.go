package egresstest

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"crypto/sha1"
	"fmt"
	"io"
	"net/http"
	"strconv"
)

// Greeting is what each part of Content yields in the end.
const Greeting = "hello from outside"

// Content serves:
//
//	/hello      Greeting
//	/zeros/N    N bytes
//	/echo       the request's headers and body
//	/simple/    a Python index with the package tiny, which has tiny.greeting
//	/npm/       an npm registry with the package tiny, which exports Greeting
//	/repo.git   a git repository with the file greeting
func Content() *http.ServeMux {
	mux := http.NewServeMux()
	file := func(path, kind string, data []byte) {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", kind)
			_, _ = w.Write(data)
		})
	}
	file("/hello", "text/plain", []byte(Greeting))
	mux.HandleFunc("/zeros/{n}", func(w http.ResponseWriter, r *http.Request) {
		n, _ := strconv.Atoi(r.PathValue("n"))
		w.Header().Set("Content-Length", strconv.Itoa(n))
		for block := make([]byte, 256<<10); n > 0; n -= len(block) {
			if _, err := w.Write(block[:min(n, len(block))]); err != nil {
				return
			}
		}
	})
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_ = r.Header.Write(w)
		_, _ = w.Write(body)
	})

	file("/simple/tiny/", "text/html", []byte(`<!DOCTYPE html><a href="/`+WheelName+`">`+WheelName+`</a>`))
	file("/"+WheelName, "application/zip", Wheel())

	file("/npm/tiny.tgz", "application/gzip", npmPackage())
	mux.HandleFunc("/npm/tiny", func(w http.ResponseWriter, r *http.Request) {
		scheme := "http"
		if r.TLS != nil {
			scheme = "https"
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "tiny", "version": "1.0.0", "dist": {"tarball": "%s://%s/npm/tiny.tgz"}}}}`, scheme, r.Host)
	})

	for path, data := range gitRepository() {
		file("/repo.git/"+path, "text/plain", data)
	}
	return mux
}

// WheelName is the file name of Wheel.
const WheelName = "tiny-1.0-py3-none-any.whl"

// Wheel returns the Python package tiny. Like the other archives it is written
// to memory, which cannot fail.
func Wheel() []byte {
	var b bytes.Buffer
	z := zip.NewWriter(&b)
	for name, text := range map[string]string{
		"tiny.py":                     fmt.Sprintf("greeting = %q\n", Greeting),
		"tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
		"tiny-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"tiny-1.0.dist-info/RECORD":   "",
	} {
		w, _ := z.Create(name)
		_, _ = io.WriteString(w, text)
	}
	_ = z.Close()
	return b.Bytes()
}

func npmPackage() []byte {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	w := tar.NewWriter(z)
	for name, text := range map[string]string{
		"package/package.json": `{"name": "tiny", "version": "1.0.0"}`,
		"package/index.js":     fmt.Sprintf("module.exports = %q\n", Greeting),
	} {
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))})
		_, _ = io.WriteString(w, text)
	}
	_ = w.Close()
	_ = z.Close()
	return b.Bytes()
}

// gitRepository returns the files that git's "dumb" HTTP protocol fetches.
func gitRepository() map[string][]byte {
	files := map[string][]byte{"HEAD": []byte("ref: refs/heads/main\n")}
	store := func(kind, content string) [sha1.Size]byte {
		object := fmt.Appendf(nil, "%s %d\x00%s", kind, len(content), content)
		var b bytes.Buffer
		z := zlib.NewWriter(&b)
		_, _ = z.Write(object)
		_ = z.Close()
		id := sha1.Sum(object)
		files[fmt.Sprintf("objects/%x/%x", id[:1], id[1:])] = b.Bytes()
		return id
	}
	tree := store("tree", fmt.Sprintf("100644 greeting\x00%s", store("blob", Greeting)))
	const stamp = "test <test@example.com> 1 +0000"
	commit := store("commit", fmt.Sprintf("tree %x\nauthor %s\ncommitter %[2]s\n\nGreet\n", tree, stamp))
	files["info/refs"] = fmt.Appendf(nil, "%x\trefs/heads/main\n", commit)
	return files
}
