package console

import (
	"cmp"
	"encoding/json"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/auditbody"
	"github.com/sable/sable/internal/auditlog"
	"github.com/sable/sable/internal/auditview"
	"github.com/sable/sable/internal/service"
)

const (
	// A page of a timeline ends at either of these, and has at least one record.
	pageRecords = 200
	pageBytes   = 4 << 20
	// A timeline that is opened at a call starts this many records before it.
	leadRecords = 20
	// maxSides is the most content records that come before one record of changes.
	maxSides = 20_000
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
}

// timeline returns a page of a sandbox's records. The page starts at the record
// "from", or shortly before "call", or a page before the record "before", which
// may be "end". With none of those it starts at the first.
func (c *Console) timeline(log *auditlog.Reader, r *Request) (any, error) {
	s, err := c.story(log, r)
	if err != nil {
		return nil, err
	}
	from, err := s.start(r)
	if err != nil {
		return nil, err
	}
	page, size := &timeline{First: s.send(s.first), Records: []*record{}}, 0
	err = log.Timeline(s.first.Sandbox, from, func(rec *auditlog.Record) bool {
		if page.More = len(page.Records) == pageRecords || size > pageBytes; !page.More && r.Caller.Sees(rec.Tenant) {
			page.Records, size = append(page.Records, s.send(rec)), size+len(rec.Body)+len(rec.Data)
		}
		return !page.More
	})
	return page, err
}

// story is the records of a sandbox that the caller may see.
type story struct {
	log     *auditlog.Reader
	key     auditlog.PublicKey
	monitor *auditlog.Monitor
	first   *auditlog.Record
}

func (c *Console) story(log *auditlog.Reader, r *Request) (s *story, err error) {
	id := r.Query.Get("sandbox")
	if log == nil || id == "" {
		return nil, errNotYours()
	}
	s = &story{log: log, monitor: c.monitor}
	if s.first, err = s.next(id, 0); err != nil {
		return nil, err
	} else if s.first == nil || !r.Caller.Sees(s.first.Tenant) {
		return nil, errNotYours()
	}
	s.key, err = log.Key()
	return s, err
}

// next returns a sandbox's first record from seq on, or nil.
func (s *story) next(sandbox string, seq int64) (found *auditlog.Record, err error) {
	err = s.log.Timeline(sandbox, seq, func(rec *auditlog.Record) bool { found = rec; return false })
	return found, err
}

func (s *story) start(r *Request) (from int64, err error) {
	var before int64
	back := pageRecords
	switch call := r.Query.Get("call"); {
	case call != "":
		// Another sandbox's call counts for nothing, as it would if it did not exist.
		var rec *auditlog.Record
		if before, err = s.log.Start(call); err == nil {
			rec, err = s.next(s.first.Sandbox, before)
		}
		if rec == nil || rec.Call != call {
			return 0, err
		}
		back = leadRecords
	case r.Query.Get("before") == "end":
	case r.Query.Has("before"):
		if before, err = r.number("before"); err != nil {
			return 0, err
		}
	default:
		return r.number("from")
	}
	// The two sides of a change stay on the same side of the start as its record.
	room := pageBytes
	err = s.log.Back(s.first.Sandbox, before, func(seq int64, kind string, size int) bool {
		if room -= size; room < 0 && from != 0 { // a page from here would end too soon
			back = min(back, 0)
		}
		if back--; back < 0 && (kind != auditbody.KindContent || back < -maxSides) {
			return false
		}
		from = seq
		return true
	})
	return from, err
}

func (s *story) signed(rec *auditlog.Record) bool {
	err := s.key.Check(rec)
	if err != nil {
		s.monitor.Doubt(err)
	}
	return err == nil
}

// send leaves out a file's contents, for which the page asks by way of diff.
func (s *story) send(rec *auditlog.Record) *record {
	out := &record{Forged: !s.signed(rec), Record: service.RecordOf(rec)}
	if rec.Kind == auditbody.KindContent {
		out.Data = nil
	}
	if out.Forged && !json.Valid(out.Body) {
		out.Body, _ = json.Marshal(string(out.Body))
	}
	return out
}

// diff compares the content records "before" and "after", for the change that is
// number "file" in "record", or for the transfer that it is.
func (c *Console) diff(log *auditlog.Reader, r *Request) (any, error) {
	s, err := c.story(log, r)
	if err != nil {
		return nil, err
	}
	change, err1 := s.named(r, "record")
	before, err2 := s.named(r, "before")
	after, err3 := s.named(r, "after")
	n, err4 := r.number("file")
	if err := cmp.Or(err1, err2, err3, err4); err != nil {
		return nil, err
	}
	var batch auditbody.Files
	if change != nil && change.Kind == auditbody.KindTransfer {
		batch.Files = make([]auditbody.File, 1)
		err = json.Unmarshal(change.Body, &batch.Files[0]) // the fields that matter have the same names
	} else if change != nil {
		err = json.Unmarshal(change.Body, &batch)
	}
	if err != nil || n >= int64(len(batch.Files)) {
		return nil, api.InvalidRequest.Errorf("that record has no such change; load the timeline again")
	}
	return auditview.Compare(&batch.Files[n], before, after), nil
}

// named returns the record whose number a parameter is, or nil if that is absent.
func (s *story) named(r *Request, name string) (*auditlog.Record, error) {
	seq, err := r.number(name)
	if seq == 0 {
		return nil, err
	}
	rec, err := s.next(s.first.Sandbox, seq)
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
