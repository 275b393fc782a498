package packages

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/host/mounts"
)

// The installer's sandbox has none of this machine's files. It fetches those that it needs from a host that only its
// own gateway knows, and that is answered in this process. So it works on every back end, and a large folder is not copied.
const (
	localHost = "local-files.sable.invalid"
	localAddr = "192.0.2.254" // reserved for documents, and never dialled
)

// Offer lets the installer fetch local's files.
func (x *Index) Offer(local Local) {
	if len(local) == 0 {
		return
	}
	x.local, x.Rules, x.Pins = local, append(x.Rules, localHost+":80"), []string{localHost + ":" + localAddr}
	add := func(name, value string) { x.settings[name] = strings.TrimSpace(x.settings[name] + " " + value) }
	add("PIP_TRUSTED_HOST", localHost)
	for i, place := range local {
		if place.configured {
			add("PIP_FIND_LINKS", local.servedAt(i))
		}
	}
}

func (l Local) servedAt(i int) string {
	at := fmt.Sprintf("http://%s/%d/", localHost, i)
	if !l[i].folder {
		at += l[i].files[0].name
	}
	return at
}

// rewrite turns the file URLs in a text into those that the installer can fetch.
func (l Local) rewrite(text string) string {
	return localURL().ReplaceAllStringFunc(text, func(line string) string {
		match := localURL().FindStringSubmatch(line)
		if i := slices.IndexFunc(l, func(place localPlace) bool { return place.url == match[2] }); i >= 0 {
			return match[1] + l.servedAt(i)
		}
		return line
	})
}

func (l Local) dial(ctx context.Context, address string) (net.Conn, error) {
	if address != localAddr+":80" {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	ours, theirs := net.Pipe()
	go func() {
		defer ours.Close()
		// The gateway has bounded the request's head.
		request, err := http.ReadRequest(bufio.NewReader(ours))
		if err != nil {
			return
		}
		reply := l.answer(request)
		reply.Request, reply.ProtoMajor, reply.ProtoMinor, reply.Close = request, 1, 1, true
		_ = reply.Write(ours) // the installer says that its download broke off
	}()
	return theirs, nil
}

func (l Local) answer(request *http.Request) *http.Response {
	number, name, _ := strings.Cut(strings.TrimPrefix(request.URL.Path, "/"), "/")
	i, err := strconv.Atoi(number)
	if err != nil || i < 0 || i >= len(l) {
		return &http.Response{StatusCode: http.StatusNotFound}
	} else if name == "" {
		return l[i].page(request.Header.Get("Accept"))
	}
	at := slices.IndexFunc(l[i].files, func(f localFile) bool { return f.name == name })
	if at < 0 {
		return &http.Response{StatusCode: http.StatusNotFound}
	}
	listed := l[i].files[at]
	file, err := mounts.OpenWithin(listed.path, listed.within)
	if err != nil {
		return &http.Response{StatusCode: http.StatusForbidden}
	}
	// Only the file that was examined, and that the package layer's key describes, is given out.
	if now, err := file.Stat(); err != nil || !os.SameFile(now, listed.info) || now.Size() != listed.info.Size() || !now.ModTime().Equal(listed.info.ModTime()) {
		file.Close()
		return &http.Response{StatusCode: http.StatusConflict, Status: "the file has just changed"}
	}
	return &http.Response{StatusCode: http.StatusOK, Body: file, ContentLength: listed.info.Size()}
}

// page lists a folder as an index would. The names of distributions need no escaping.
func (p localPlace) page(accepted string) *http.Response {
	const jsonPage = "application/vnd.pypi.simple.v1+json"
	kind, text, files := "text/html", []byte("<!DOCTYPE html>\n"), []any{}
	for _, f := range p.files {
		text = fmt.Appendf(text, "<a href=\"%s\">%[1]s</a>\n", f.name)
		// pip's uploaded-prior-to needs a time, and does not hold back a local file.
		files = append(files, map[string]any{"filename": f.name, "url": f.name, "hashes": struct{}{}, "upload-time": "1970-01-01T00:00:00Z"})
	}
	if strings.Contains(accepted, jsonPage) {
		kind = jsonPage
		text, _ = json.Marshal(map[string]any{"files": files}) // strings always marshal
	}
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {kind}},
		Body: io.NopCloser(strings.NewReader(string(text))), ContentLength: int64(len(text)),
	}
}
