package console

import (
	"encoding/json"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/server/httpx"
)

const (
	// A page of a timeline ends at either of these, and has at least one record.
	pageRecords = 200
	pageBytes   = 4 << 20
	// A timeline that is opened at a call starts this many records before it.
	leadRecords = 20
	// maxContents is the most content records that come before one record of changes.
	maxContents = 20_000
)

// record is one whose signature has just been checked.
type record struct {
	api.Record
	Forged bool `json:"forged,omitempty"`
}

type timeline struct {
	First   *record   `json:"first"` // the sandbox's oldest, which is its policy unless that was pruned
	Records []*record `json:"records"`
	More    bool      `json:"more"`
	End     *record   `json:"end,omitempty"`   // of the sandbox, on whichever page it is
	Owner   string    `json:"owner,omitempty"` // see ownerOf
}

// timeline returns a page of a sandbox's records. The page starts at the record
// "from", or shortly before "call", or a page before the record "before", which
// may be "end". With none of those it starts at the first.
func (c *Console) timeline(log *auditlog.Reader, r *Request) (any, error) {
	s, err := c.sandboxLog(log, r)
	if err != nil {
		return nil, err
	}
	from, err := s.start(r)
	if err != nil {
		return nil, err
	}
	// The owner is asked for first: one that has ended in good order has written all its records by then.
	page, size := &timeline{First: s.forPage(s.first), Records: []*record{}, Owner: ownerOf(log, s.first)}, 0
	if page.End, err = s.end(); err != nil {
		return nil, err
	}
	err = log.Timeline(s.first.Sandbox, from, func(rec *auditlog.Record) bool {
		page.More = len(page.Records) == pageRecords || size > pageBytes
		if !page.More && r.Caller.Sees(rec.Tenant) {
			page.Records, size = append(page.Records, s.forPage(rec)), size+len(rec.Body)+len(rec.Data)
		}
		return !page.More
	})
	return page, err
}

// What is known of the process that records a sandbox.
const (
	ownerLives = "lives"
	ownerGone  = "gone"
)

// ownerOf takes a sandbox's first record, and returns "" if that names no owner.
func ownerOf(log *auditlog.Reader, first *auditlog.Record) string {
	var opened struct{ Owner *auditlog.Owner }
	switch {
	case first == nil || first.Kind != records.KindOpened || json.Unmarshal(first.Body, &opened) != nil || opened.Owner == nil:
		return ""
	case log.Gone(opened.Owner):
		return ownerGone
	}
	return ownerLives
}

// sandboxLog reads the records of a sandbox that the caller may see.
type sandboxLog struct {
	log     *auditlog.Reader
	key     auditlog.PublicKey
	monitor *auditlog.Monitor
	first   *auditlog.Record
}

func (c *Console) sandboxLog(log *auditlog.Reader, r *Request) (s *sandboxLog, err error) {
	id := r.Query.Get("sandbox")
	if log == nil || id == "" {
		return nil, errNotYours()
	}
	s = &sandboxLog{log: log, monitor: c.monitor}
	if s.first, err = next(s.log, id, 0); err != nil {
		return nil, err
	} else if s.first == nil || !r.Caller.Sees(s.first.Tenant) {
		return nil, errNotYours()
	}
	s.key, err = log.Key()
	return s, err
}

// next returns a sandbox's first record from seq on, or nil.
func next(log *auditlog.Reader, sandbox string, seq int64) (found *auditlog.Record, err error) {
	err = log.Timeline(sandbox, seq, func(rec *auditlog.Record) bool { found = rec; return false })
	return found, err
}

// end returns the record of the sandbox's end, or nil. Only reviews, and what was under way at the end, can follow it.
func (s *sandboxLog) end() (*record, error) {
	var at int64
	others, reviews := 0, 0
	err := s.log.Back(s.first.Sandbox, 0, func(seq int64, kind string, _ int) bool {
		switch kind {
		case records.KindClosed:
			at = seq
		case records.KindReview:
			reviews++
		default:
			others++
		}
		return at == 0 && others < leadRecords && reviews < maxContents
	})
	if at == 0 {
		return nil, err
	}
	rec, err := next(s.log, s.first.Sandbox, at)
	if rec == nil || rec.Tenant != s.first.Tenant {
		return nil, err
	}
	return s.forPage(rec), nil
}

func (s *sandboxLog) start(r *Request) (from int64, err error) {
	var before int64
	back := pageRecords
	switch call := r.Query.Get("call"); {
	case call != "":
		// Another sandbox's call counts for nothing, as it would if it did not exist.
		var rec *auditlog.Record
		if before, err = s.log.Start(call); err == nil {
			rec, err = next(s.log, s.first.Sandbox, before)
		}
		if rec == nil || rec.Call != call {
			return 0, err
		}
		back = leadRecords
	case r.Query.Get("before") == "end":
	case r.Query.Has("before"):
		if before, err = httpx.Number(r.Query, "before", 0); err != nil {
			return 0, err
		}
	default:
		return httpx.Number(r.Query, "from", 0)
	}
	// The records of a file's old and new contents stay on the same page as the record of its change.
	room := pageBytes
	err = s.log.Back(s.first.Sandbox, before, func(seq int64, kind string, size int) bool {
		room -= size
		if room < 0 && from != 0 { // a page from here would end too soon
			back = min(back, 0)
		}
		back--
		if back < 0 && (kind != records.KindContent || back < -maxContents) {
			return false
		}
		from = seq
		return true
	})
	return from, err
}

func (s *sandboxLog) signed(rec *auditlog.Record) bool {
	err := s.key.Check(rec)
	if err != nil {
		s.monitor.Doubt(err)
	}
	return err == nil
}

// forPage checks a record's signature. It leaves out a file's contents, for which the page asks with diff.
func (s *sandboxLog) forPage(rec *auditlog.Record) *record {
	out := &record{Forged: !s.signed(rec), Record: httpx.DescribeRecord(rec)}
	if rec.Kind == records.KindContent {
		out.Data = nil
	}
	if out.Forged && !json.Valid(out.Body) {
		out.Body, _ = json.Marshal(string(out.Body))
	}
	return out
}

// named returns the record whose number a parameter is, or nil if that is absent.
func (s *sandboxLog) named(r *Request, name string) (*auditlog.Record, error) {
	seq, err := httpx.Number(r.Query, name, 0)
	if seq == 0 {
		return nil, err
	}
	rec, err := next(s.log, s.first.Sandbox, seq)
	switch {
	case err != nil:
		return nil, err
	case rec == nil || rec.Seq != seq || !r.Caller.Sees(rec.Tenant):
		return nil, errNotYours()
	case !s.signed(rec):
		return nil, api.Conflict.Errorf("record %d does not match its signature; run `sable audit verify`", seq)
	}
	return rec, nil
}
