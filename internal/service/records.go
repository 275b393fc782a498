package service

import (
	"context"
	"errors"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/auditlog"
)

// maxPageBytes ends a page early. A page always has at least one record.
const maxPageBytes = 4 << 20

var errEnough = errors.New("no more records are needed")

// Records returns up to limit of the audit records that filter selects, among those that the caller may see.
func (s *Service) Records(ctx context.Context, c Caller, filter auditlog.Filter, limit int) (*api.Records, error) {
	none := api.NotFound.Errorf("you have no records of that tenant, sandbox or call")
	var ok bool
	if filter.Tenant, ok = c.Scope(filter.Tenant); !ok {
		return nil, none
	}
	paced, err := s.pace(ctx, s.tenant(c.Tenant))
	if err != nil {
		return nil, err
	}
	defer paced()
	page, size := &api.Records{Records: []api.Record{}}, 0
	err = eachRecord(filter, func(r *auditlog.Record) error {
		if n := len(page.Records); n == limit || size > maxPageBytes {
			page.Next = &page.Records[n-1].Seq
			return errEnough
		}
		size += len(r.Body) + len(r.Data)
		page.Records = append(page.Records, RecordOf(r))
		return ctx.Err()
	})
	if err != nil || len(page.Records) > 0 || filter.Sandbox+filter.Call == "" {
		return page, err
	}
	// An empty page is right for an ID that is the caller's, and a 404 for any other.
	_, unknown := s.Sandbox(c, filter.Sandbox)
	err = eachRecord(auditlog.Filter{Tenant: filter.Tenant, Sandbox: filter.Sandbox, Call: filter.Call}, func(*auditlog.Record) error {
		unknown = nil
		return errEnough
	})
	if err == nil && unknown != nil {
		return nil, none
	}
	return page, err
}

// RecordOf returns a record as a client gets it.
func RecordOf(r *auditlog.Record) api.Record {
	return api.Record{Seq: r.Seq, Time: r.Time, Kind: r.Kind, Tenant: r.Tenant, Sandbox: r.Sandbox, Call: r.Call, Status: r.Status, Body: r.Body, Data: r.Data}
}

// ReadLog lends read the whole audit log, in the caller's turn. log is nil while there is none.
// read must hold itself to the caller's Scope.
func (s *Service) ReadLog(ctx context.Context, c Caller, read func(log *auditlog.Reader) error) error {
	paced, err := s.pace(ctx, s.tenant(c.Tenant))
	if err != nil {
		return err
	}
	defer paced()
	return withLog(read)
}

func withLog(read func(*auditlog.Reader) error) error {
	dir, err := auditlog.Dir()
	if err != nil {
		return err
	}
	log, err := auditlog.OpenReader(dir)
	if errors.Is(err, auditlog.ErrNoLog) {
		return read(nil)
	} else if err != nil {
		return err
	}
	defer log.Close()
	return read(log)
}

// eachRecord takes a log that does not exist yet as empty. each may return errEnough.
func eachRecord(filter auditlog.Filter, each func(*auditlog.Record) error) error {
	return withLog(func(log *auditlog.Reader) error {
		if log == nil {
			return nil
		}
		if err := log.Records(filter, each); !errors.Is(err, errEnough) {
			return err
		}
		return nil
	})
}
