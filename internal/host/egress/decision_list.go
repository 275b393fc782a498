package egress

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sable/sable/internal/base/errdefs"
)

// maxListed caps a result's allowed entries and its denied ones, each on
// their own, so that a busy call cannot crowd out a denial.
const maxListed = 100

// DecisionList holds the distinct decisions made during a call, in order. Its
// fields may be read without the lock once the call is no longer watched.
type DecisionList struct {
	mu         sync.Mutex
	Entries    []Decision
	Cut        bool
	Unrecorded error // why a decision is missing from the record
}

// IsLookup reports whether d allowed only the lookup of a name.
func (d Decision) IsLookup() bool { return d.Allowed && d.Port == 0 }

// Add lists d, unless it is there already or there is no room.
func (l *DecisionList) Add(d Decision) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// An allowed lookup is listed only while no connection has followed it.
	alike := 0
	for i, e := range l.Entries {
		switch {
		case e == d, e.Host == d.Host && e.Allowed && d.IsLookup():
			return
		case e.Host == d.Host && d.Allowed && e.IsLookup():
			l.Entries[i] = d
			return
		case e.Allowed == d.Allowed:
			alike++
		}
	}
	if alike == maxListed {
		l.Cut = true
		return
	}
	l.Entries = append(l.Entries, d)
}

// Fail notes that a decision could not be recorded.
func (l *DecisionList) Fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.Unrecorded = err
}

// HasDenial reports whether any entry denies.
func (l *DecisionList) HasDenial() bool {
	return slices.ContainsFunc(l.Entries, func(d Decision) bool { return !d.Allowed })
}

// Explain adds the first denial to a hint's cause and remedy, which may be
// empty. A denial is told even beside a timeout, which retrying it may have caused.
func (l *DecisionList) Explain(cause string, remedy errdefs.Text) (string, errdefs.Text) {
	first := slices.IndexFunc(l.Entries, func(d Decision) bool { return !d.Allowed })
	if first < 0 {
		return cause, remedy
	}
	const maxNamed = 3
	denial := l.Entries[first]
	var hosts, named []string
	for _, d := range l.Entries[first:] {
		if d.Reason != denial.Reason || slices.Contains(hosts, d.Host) {
			continue
		}
		name := d.Host
		hosts = append(hosts, name)
		if d.Port != 0 {
			name = net.JoinHostPort(name, strconv.Itoa(d.Port))
		}
		named = append(named, name)
	}
	who := strings.Join(named[:min(len(named), maxNamed)], ", ")
	if len(named) > maxNamed {
		who += " and others"
	}
	told := fmt.Sprintf("access to %s was denied because %s", who, denial.Reason)
	if cause == "" {
		return "Network " + told, denial.Remedy
	}
	return cause + ", and network " + told, remedy + "; as for the network, " + denial.Remedy
}
