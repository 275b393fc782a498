package config

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/amount"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inner"
)

// Limits are a sandbox's, and those that a server adds. Zero means unset.
type Limits struct {
	sable.Limits
	MaxTimeout  time.Duration
	IdleTimeout time.Duration
	Lifetime    time.Duration
	MaxLifetime time.Duration // from its creation, however often it is extended
}

// limit is one field of a Limits, so that each rule is written once for all of them.
type limit struct {
	name   string
	set    func(text string) error
	text   func() string // "" if unset
	number func() float64
	body   *api.Quantity
}

func newLimit[T int | int64 | float64 | time.Duration](name string, field *T, body *api.Quantity, parse func(string) (T, error), format func(T) string) limit {
	return limit{
		name: name, body: body,
		number: func() float64 { return float64(*field) },
		set: func(text string) (err error) {
			*field, err = parse(strings.TrimSpace(text))
			return err
		},
		text: func() string {
			if *field == 0 {
				return ""
			}
			return format(*field)
		},
	}
}

// fields pairs each limit with its place in body.
func (l *Limits) fields(body *api.Limits) []limit {
	size := func(name string, field *int64, q *api.Quantity) limit {
		return newLimit(name, field, q, amount.Size, amount.FormatSize)
	}
	span := func(name string, field *time.Duration, q *api.Quantity) limit {
		return newLimit(name, field, q, amount.Time, amount.FormatTime)
	}
	return []limit{
		size("memory", &l.Memory, &body.Memory),
		newLimit("cpus", &l.CPUs, &body.CPUs, amount.Number, func(n float64) string { return fmt.Sprint(n) }),
		newLimit("pids_limit", &l.Pids, &body.PidsLimit, amount.Count, strconv.Itoa),
		newLimit("ulimit", &l.OpenFiles, &body.Ulimit, amount.Ulimit, func(n int) string { return fmt.Sprint("nofile=", n) }),
		size("disk", &l.Disk, &body.Disk),
		size("output_limit", &l.Output, &body.OutputLimit),
		span("timeout", &l.Timeout, &body.Timeout),
		span("cpu_time", &l.CPUTime, &body.CPUTime),
		span("max_timeout", &l.MaxTimeout, &body.MaxTimeout),
		span("idle_timeout", &l.IdleTimeout, &body.IdleTimeout),
		span("lifetime", &l.Lifetime, &body.Lifetime),
		span("max_lifetime", &l.MaxLifetime, &body.MaxLifetime),
	}
}

// With returns l with each limit that body sets, whether it is lower or higher.
func (l Limits) With(body api.Limits) (Limits, error) {
	for _, f := range l.fields(&body) {
		if *f.body == "" {
			continue
		}
		if err := f.set(string(*f.body)); err != nil {
			return l, fault.Invalidf("limits.%s is %.40q, which is %w", f.name, *f.body, err)
		}
	}
	return l, nil
}

// Body spells the limits for an answer.
func (l Limits) Body() (body api.Limits) {
	for _, f := range l.fields(&body) {
		*f.body = api.Quantity(f.text())
	}
	return body
}

// Within refuses the first limit that is above its ceiling. An unset ceiling allows all.
func (l Limits) Within(ceiling Limits) error {
	var unused api.Limits
	ceilings := ceiling.fields(&unused)
	for i, f := range l.fields(&unused) {
		if most := ceilings[i]; most.number() != 0 && f.number() > most.number() {
			return api.ExceedsTemplate.Errorf("limits.%s is %s, and %s is the most allowed here; ask for less, or for another template", f.name, f.text(), most.text())
		}
	}
	return nil
}

// Served fills in the defaults of a server.
func (l Limits) Served() (_ Limits, err error) {
	if l.MaxTimeout != 0 {
		l.Timeout = cmp.Or(l.Timeout, min(l.MaxTimeout, 30*time.Second))
	}
	if l.Limits, err = inner.ResolveLimits(l.Limits); err != nil {
		return l, err
	}
	l.MaxTimeout = cmp.Or(l.MaxTimeout, max(10*time.Minute, l.Timeout))
	l.IdleTimeout = cmp.Or(l.IdleTimeout, 15*time.Minute)
	l.MaxLifetime = cmp.Or(l.MaxLifetime, l.Lifetime, 24*time.Hour)
	l.Lifetime = cmp.Or(l.Lifetime, min(4*time.Hour, l.MaxLifetime))
	switch {
	case l.Timeout > l.MaxTimeout:
		return l, fault.Invalidf("timeout is above max_timeout; raise max_timeout to %s or more", amount.FormatTime(l.Timeout))
	case l.Lifetime > l.MaxLifetime:
		return l, fault.Invalidf("lifetime is above max_lifetime; raise max_lifetime to %s or more", amount.FormatTime(l.Lifetime))
	}
	return l, nil
}

// Narrow applies a request to limits that Served has filled in.
func (l Limits) Narrow(body api.Limits) (Limits, error) {
	n, err := l.With(body)
	if err != nil {
		return n, err
	}
	ceiling := l
	ceiling.Timeout = min(l.MaxTimeout, n.MaxTimeout)
	if l.Disk <= l.Memory/2 { // scratch that the template keeps in memory must not move to the host's disk
		ceiling.Disk = max(min(l.Disk, n.Memory/2), 1)
	}
	// What the request did not name follows what it did.
	if body.Disk == "" {
		n.Disk = ceiling.Disk
	}
	if body.Timeout == "" {
		n.Timeout = min(n.Timeout, ceiling.Timeout)
	}
	if ceiling.Lifetime = min(l.Lifetime, n.MaxLifetime); body.Lifetime == "" {
		n.Lifetime = ceiling.Lifetime
	}
	if err := n.Within(ceiling); err != nil {
		return n, err
	}
	n.Limits, err = inner.ResolveLimits(n.Limits)
	return n, err
}
