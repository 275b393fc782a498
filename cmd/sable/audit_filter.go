package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/auditbody"
	"github.com/sable/sable/internal/auditlog"
)

// auditFilter is the flags that choose records.
type auditFilter struct{ auditlog.Filter }

var auditStatuses = []string{
	string(sable.StatusOK), string(sable.StatusError), string(sable.StatusTimeout), string(sable.StatusCPUTime),
	string(sable.StatusOutOfMemory), string(sable.StatusKilled), auditbody.StatusFailed, auditlog.Unfinished,
}

func (f *auditFilter) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.Var(textValue(&f.Tenant, "name"), "tenant", "only this tenant's")
	flags.Var(textValue(&f.Sandbox, "id"), "sandbox", "only this sandbox's; the start of its id is enough")
	flags.Var(value[string]{&f.Status, "status", parseStatus}, "status", "only calls that ended so: "+strings.Join(auditStatuses, ", "))
	flags.Var(value[time.Time]{&f.Since, "time", parseMoment}, "since", "only from this time on: an age such as 2h or 7d, a date, or RFC 3339; UTC unless it has a zone")
	flags.Var(value[time.Time]{&f.Until, "time", parseMoment}, "until", "only before this time")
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
	if resolved.Sandbox = found.Sandbox; err == nil && found.Sandbox == "" {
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

// parseMoment reads a time, or an age as the time that long ago. A bare number
// is refused: as seconds, a prune of "30" would remove nearly everything.
func parseMoment(text string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02 15:04:05Z07:00", time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil && !t.IsZero() {
			return t.UTC(), nil
		}
	}
	now := time.Now().UTC()
	if count, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseUint(count, 10, 16); err == nil {
			return now.AddDate(0, 0, -int(days)), nil
		}
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 && text != "0" {
		return now.Add(-age), nil
	}
	return time.Time{}, errors.New("not a time; write an age such as 90m, 2h or 30d, a date such as 2026-01-31, or 2026-01-31T12:00:00Z")
}
