package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/config/quantity"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
)

// auditFilter is the flags that choose records.
type auditFilter struct{ auditlog.Filter }

var auditStatuses = []string{
	string(sable.StatusOK), string(sable.StatusError), string(sable.StatusTimeout), string(sable.StatusCPUTime),
	string(sable.StatusOutOfMemory), string(sable.StatusKilled), records.StatusFailed, auditlog.Unfinished,
}

func (f *auditFilter) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.Var(config.Text(&f.Tenant, "name"), "tenant", "only this tenant's")
	flags.Var(config.Text(&f.Sandbox, "id"), "sandbox", "only this sandbox's; the start of its id is enough")
	flags.Var(config.Parsed(&f.Status, "status", parseStatus), "status", "only calls that ended so: "+strings.Join(auditStatuses, ", "))
	flags.Var(config.Parsed(&f.Since, "time", parseMoment), "since", "only from this time on: an age such as 2h or 7d, a date, or RFC 3339; UTC unless it has a zone")
	flags.Var(config.Parsed(&f.Until, "time", parseMoment), "until", "only before this time")
}

func (f *auditFilter) resolve(log *auditlog.Reader) (auditlog.Filter, error) {
	resolved := f.Filter
	if !f.Until.IsZero() && !f.Since.Before(f.Until) {
		return resolved, errors.New("--since is not before --until, so nothing can match; swap them")
	}
	if f.Sandbox == "" {
		return resolved, nil
	}
	found, err := log.Find(f.Sandbox)
	resolved.Sandbox = found.Sandbox
	if err == nil && found.Sandbox == "" {
		err = fmt.Errorf("%q names a call, not a sandbox; see it with `sable audit show`", f.Sandbox)
	}
	return resolved, err
}

func parseStatus(text string) (string, error) {
	if !slices.Contains(auditStatuses, text) {
		return "", errors.New("not a status; use one of " + strings.Join(auditStatuses, ", "))
	}
	return text, nil
}

// parseMoment reads a time, or an age as the time that long ago.
func parseMoment(text string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02 15:04:05Z07:00", time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil && !t.IsZero() {
			return t.UTC(), nil
		}
	}
	if age, ok := quantity.Age(text); ok {
		return time.Now().UTC().Add(-age), nil
	}
	return time.Time{}, errors.New("not a time; write an age such as 90m, 2h or 30d, a date such as 2026-01-31, or 2026-01-31T12:00:00Z")
}
