package hostedtest

import (
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strconv"
	"sync"
	"testing"
)

// Kind is what a request is for.
type Kind string

// The kinds that cases tell apart.
const (
	Create Kind = "create"
	Find   Kind = "find"
	Renew  Kind = "renew"
	Upload Kind = "upload"
	Stream Kind = "stream"
	Delete Kind = "delete"
	other  Kind = "other"
)

// Fault handles a request in the service's place. pass would have it handled as usual.
type Fault func(w http.ResponseWriter, r *http.Request, pass http.Handler)

// Front is a proxy before a service, in which things go wrong on request.
type Front struct {
	URL string

	kinds map[Kind]*regexp.Regexp
	proxy *httputil.ReverseProxy

	mu      sync.Mutex
	faults  map[Kind][]Fault
	always  Fault
	asked   map[Kind]int
	made    int
	name    string
	conns   []net.Conn
	rewrite func([]byte) []byte
}

func newFront(t *testing.T, service *Service) *Front {
	target, err := url.Parse(service.URL)
	if err != nil {
		t.Fatal(err)
	}
	f := &Front{kinds: map[Kind]*regexp.Regexp{}, faults: map[Kind][]Fault{}, asked: map[Kind]int{}}
	for kind, pattern := range service.Requests {
		f.kinds[kind] = regexp.MustCompile("^(" + pattern + ")$")
	}
	f.proxy = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Set("X-Forwarded-Host", r.In.Host)
		},
		ModifyResponse: f.answered, ErrorLog: log.New(io.Discard, "", 0), FlushInterval: -1,
	}
	server := httptest.NewUnstartedServer(f)
	server.Config.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		f.locked(func() { f.conns = append(f.conns, conn) })
		return ctx
	}
	server.Start()
	t.Cleanup(func() {
		f.Cut()
		server.Close()
	})
	f.URL = server.URL
	return f
}

func (f *Front) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *Front) kind(r *http.Request) Kind {
	for kind, pattern := range f.kinds {
		if pattern.MatchString(r.Method + " " + r.URL.Path) {
			return kind
		}
	}
	return other
}

var orderName = regexp.MustCompile(`sable-\w+`)

func (f *Front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	kind, name := f.kind(r), []byte(nil)
	if kind == Create {
		body, _ := io.ReadAll(r.Body)
		name, r.Body = orderName.Find(body), io.NopCloser(bytes.NewReader(body))
	}
	var fault Fault
	f.locked(func() {
		f.asked[kind]++
		if name != nil {
			f.name = string(name)
		}
		fault = f.always
		if len(f.faults[kind]) > 0 {
			fault, f.faults[kind] = f.faults[kind][0], f.faults[kind][1:]
		}
	})
	if fault == nil {
		f.proxy.ServeHTTP(w, r)
	} else {
		fault(w, r, f.proxy)
	}
}

func (f *Front) answered(response *http.Response) error {
	kind := f.kind(response.Request)
	var rewrite func([]byte) []byte
	f.locked(func() {
		rewrite = f.rewrite
		if kind == Create && response.StatusCode/100 == 2 {
			f.made++
		}
	})
	if rewrite == nil || kind == Stream {
		return nil
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	body = rewrite(body)
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	response.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}

// Next has the next requests of a kind meet these faults, one each.
func (f *Front) Next(kind Kind, faults ...Fault) {
	f.locked(func() { f.faults[kind] = append(f.faults[kind], faults...) })
}

// Always has every other request meet a fault, or none if that is nil.
func (f *Front) Always(fault Fault) { f.locked(func() { f.always = fault }) }

// Rewrite replaces what a pattern matches in the service's answers.
func (f *Front) Rewrite(pattern, with string) {
	match := regexp.MustCompile(pattern)
	f.locked(func() { f.rewrite = func(body []byte) []byte { return match.ReplaceAll(body, []byte(with)) } })
}

// Cut closes every connection.
func (f *Front) Cut() {
	f.locked(func() {
		for _, conn := range f.conns {
			conn.Close()
		}
		f.conns = nil
	})
}

// Asked counts the requests of a kind.
func (f *Front) Asked(kind Kind) (count int) {
	f.locked(func() { count = f.asked[kind] })
	return count
}

// params returns the name in the last request to create, and how many of those the service granted.
func (f *Front) params() (name string, made int) {
	f.locked(func() { name, made = f.name, f.made })
	return name, made
}

// Refuse answers with a status, and with headers given as names and values.
func Refuse(status int, message string, header ...string) Fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, message)
	}
}

func hangUp(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

// AfterTheFact has the service carry a request out, and a fault take the place of its answer.
func AfterTheFact(fault Fault) Fault {
	return func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		pass.ServeHTTP(httptest.NewRecorder(), r)
		fault(w, r, pass)
	}
}
