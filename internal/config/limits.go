package config

import (
	"cmp"
	"errors"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config/quantity"
)

// Limits are a sandbox's, and those that a server adds. Zero means unset.
type Limits struct {
	sable.Limits
	IdleTimeout time.Duration
	Lifetime    time.Duration
	MaxLifetime time.Duration // from its creation, however often it is extended
}

// ErrExceedsTemplate matches a request for more than its template allows.
var ErrExceedsTemplate = errors.New("more than the template allows")

// ParseLimits reads the limits of a request.
func ParseLimits(body api.Limits) (Limits, error) { return Limits{}.parse(body) }

// With returns l with each limit that asked sets, whether it is lower or higher.
func (l Limits) With(asked Limits) (Limits, error) { return l.parse(asked.Body()) }

func (l Limits) parse(body api.Limits) (Limits, error) {
	for _, f := range l.table(&body) {
		if *f.body == "" {
			continue
		}
		if err := f.Value.Set(string(*f.body)); err != nil {
			return l, errdefs.Invalidf("%s is %.40q, which is %w", l.placeholder(f), *f.body, err)
		}
	}
	return l, nil
}

// Body spells the limits for an answer.
func (l Limits) Body() (body api.Limits) {
	for _, f := range l.table(&body) {
		*f.body = api.Quantity(f.String())
	}
	return body
}

// Within refuses the first limit that is above its ceiling. An unset ceiling allows all.
func (l Limits) Within(ceiling Limits) error {
	var unused api.Limits
	ceilings := ceiling.table(&unused)
	for i, f := range l.table(&unused) {
		if most := ceilings[i]; most.number() != 0 && f.number() > most.number() {
			return errdefs.Classf(ErrExceedsTemplate, "%s is %s, and %s is the most allowed here; ask for less, or for another template", l.placeholder(f), f.String(), most.String())
		}
	}
	return nil
}

// Served fills in the defaults of a server.
func (l Limits) Served() (_ Limits, err error) {
	if l.MaxTimeout != 0 && l.Timeout > l.MaxTimeout {
		return l, errdefs.Invalidf("timeout is above max_timeout; raise max_timeout to %s or more", quantity.FormatTime(l.Timeout))
	}
	if l.Limits, err = l.Resolve(); err != nil {
		return l, err
	}
	l.IdleTimeout = cmp.Or(l.IdleTimeout, 15*time.Minute)
	l.MaxLifetime = cmp.Or(l.MaxLifetime, l.Lifetime, 24*time.Hour)
	l.Lifetime = cmp.Or(l.Lifetime, min(4*time.Hour, l.MaxLifetime))
	if l.Lifetime > l.MaxLifetime {
		return l, errdefs.Invalidf("lifetime is above max_lifetime; raise max_lifetime to %s or more", quantity.FormatTime(l.Lifetime))
	}
	return l, nil
}

// Narrow applies a request to limits that Served has filled in.
func (l Limits) Narrow(asked Limits) (Limits, error) {
	n, err := l.With(asked)
	if err != nil {
		return n, err
	}
	ceiling := l
	ceiling.Timeout = min(l.MaxTimeout, n.MaxTimeout)
	if l.Disk <= l.Memory/2 { // scratch that the template keeps in memory must not move to the host's disk
		ceiling.Disk = max(min(l.Disk, n.Memory/2), 1)
	}
	// A limit that the request left out is lowered to fit those that it set.
	if asked.Disk == 0 {
		n.Disk = ceiling.Disk
	}
	if asked.Timeout == 0 {
		n.Timeout = min(n.Timeout, ceiling.Timeout)
	}
	ceiling.Lifetime = min(l.Lifetime, n.MaxLifetime)
	if asked.Lifetime == 0 {
		n.Lifetime = ceiling.Lifetime
	}
	if err := n.Within(ceiling); err != nil {
		return n, err
	}
	n.Limits, err = n.Resolve()
	return n, err
}
