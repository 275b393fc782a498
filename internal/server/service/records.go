package service

import (
	"context"
	"errors"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/auditlog"
)

// maxPageBytes ends a page early. A page always has at least one record.
const maxPageBytes = 4 << 20

var errEnough = errors.New("no more records are needed")

// Records returns up to limit of the audit records that filter selects, among those that the caller may see, and whether there are more.
func (s *Service) Records(ctx context.Context, c Caller, filter auditlog.Filter, limit int) (page []auditlog.Record, more bool, err error) {
	none := errdefs.Classf(ErrNotFound, "you have no records of that tenant, sandbox or call")
	var ok bool
	if filter.Tenant, ok = c.Scope(filter.Tenant); !ok {
		return nil, false, none
	}
	endTurn, err := s.takeTurn(ctx, s.tenant(c.Tenant))
	if err != nil {
		return nil, false, err
	}
	defer endTurn()
	size := 0
	err = eachRecord(filter, func(r *auditlog.Record) error {
		if len(page) == limit || size > maxPageBytes {
			more = true
			return errEnough
		}
		size += len(r.Body) + len(r.Data)
		page = append(page, *r)
		return ctx.Err()
	})
	if err != nil || len(page) > 0 || filter.Sandbox+filter.Call == "" {
		return page, more, err
	}
	// An empty page is right for an ID that is the caller's, and a 404 for any other.
	_, lookup := s.Sandbox(c, filter.Sandbox)
	known := lookup == nil || errors.Is(lookup, sable.ErrLost)
	err = eachRecord(auditlog.Filter{Tenant: filter.Tenant, Sandbox: filter.Sandbox, Call: filter.Call}, func(*auditlog.Record) error {
		known = true
		return errEnough
	})
	if err == nil && !known {
		err = none
	}
	return nil, false, err
}

// Recording reports whether the sandboxes of a service for tenants are recorded.
func (s *Service) Recording() bool { return s.journal != nil }

// ReadLog calls read with the whole audit log, in the caller's turn. log is nil while there is none.
// read must keep within the caller's Scope.
func (s *Service) ReadLog(ctx context.Context, c Caller, read func(log *auditlog.Reader) error) error {
	endTurn, err := s.takeTurn(ctx, s.tenant(c.Tenant))
	if err != nil {
		return err
	}
	defer endTurn()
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
