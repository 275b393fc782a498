package render

import (
	"errors"

	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
)

var errEnough = errors.New("enough records")

// Story calls fn for the records of the sandbox or the call whose id starts
// with id. A call comes with its sandbox's policy and changes of rules, and with what the sandbox
// did outside any call from then until the next one.
//
// It stops with an *auditlog.Broken at a record that the log's key did not sign.
// Only Verify finds one that is missing.
func Story(log *auditlog.Reader, id string, fn func(*auditlog.Record) error) error {
	f, err := log.Find(id)
	if err != nil {
		return err
	}
	key, err := log.Key()
	if err != nil {
		return err
	}
	checked := func(r *auditlog.Record) error {
		if err := key.Check(r); err != nil {
			return err
		}
		return fn(r)
	}
	if f.Call == "" {
		return log.Records(f, checked)
	}
	first, err := oldest(log, f)
	if first == nil {
		return err
	}
	opened, err := oldest(log, auditlog.Filter{Sandbox: first.Sandbox})
	if opened != nil && opened.Kind == records.KindOpened {
		err = checked(opened)
	}
	if err == nil {
		err = log.Records(auditlog.Filter{Sandbox: first.Sandbox, Kind: records.KindRules}, func(r *auditlog.Record) error {
			if r.Seq > first.Seq {
				return nil
			}
			return checked(r)
		})
	}
	if err != nil {
		return err
	}
	ended := false
	err = log.Records(auditlog.Filter{Sandbox: first.Sandbox, From: first.Seq}, func(r *auditlog.Record) error {
		switch {
		case r.Call == f.Call:
			ended = ended || r.Kind == records.KindResult
		case ended && r.Kind == records.KindCall:
			return errEnough
		case r.Call != "":
			return nil
		}
		return checked(r)
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// oldest returns the first record that f selects, or nil.
func oldest(log *auditlog.Reader, f auditlog.Filter) (first *auditlog.Record, err error) {
	if err = log.Records(f, func(r *auditlog.Record) error { first = r; return errEnough }); errors.Is(err, errEnough) {
		err = nil
	}
	return first, err
}
