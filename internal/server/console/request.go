package console

import (
	"fmt"
	"io"
	"net/url"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/server/service"
)

// Request is one whose key has been checked.
type Request struct {
	Caller service.Caller
	Query  url.Values
	Body   io.Reader
}

func (r *Request) time(name string, t *time.Time) (err error) {
	if text := r.Query.Get(name); text != "" {
		if *t, err = time.Parse(time.RFC3339, text); err != nil {
			return api.InvalidRequest.Errorf("%s is not a time; write one such as 2026-01-31T12:00:00Z", name)
		}
	}
	return nil
}

func (r *Request) cursor(at *auditlog.Cursor) error {
	if text := r.Query.Get("at"); text != "" {
		var micros int64
		if _, err := fmt.Sscanf(text+"\n", "%d_%d\n", &micros, &at.Seq); err != nil {
			return api.InvalidRequest.Errorf("that is not a place in the list; start again from the newest")
		}
		at.Time = time.UnixMicro(micros)
	}
	return nil
}
