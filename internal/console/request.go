package console

import (
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/auditlog"
	"github.com/sable/sable/internal/service"
)

// Request is one whose key has been checked.
type Request struct {
	Caller service.Caller
	Query  url.Values
}

// number is 0 if the parameter is absent.
func (r *Request) number(name string) (int64, error) {
	text := r.Query.Get(name)
	if text == "" {
		return 0, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, api.InvalidRequest.Errorf("%s is not a whole number; give one, or leave it out", name)
	}
	return n, nil
}

func (r *Request) moment(name string, t *time.Time) (err error) {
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
