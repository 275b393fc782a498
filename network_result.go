package sable

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sable/sable/internal/egress"
)

// maxConnections caps a result's allowed entries and its denied ones, each on
// their own, so that a busy call cannot crowd out a denial.
const maxConnections = 100

// connectionList holds the distinct decisions made during a call, in order. Its
// fields may be read without the lock once the call is no longer watched.
type connectionList struct {
	mu         sync.Mutex
	entries    []egress.Decision
	cut        bool
	unrecorded error // why a decision is missing from the record
}

func isLookup(d egress.Decision) bool { return d.Allowed && d.Port == 0 }

func (l *connectionList) add(d egress.Decision) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// An allowed lookup is listed only while no connection has followed it.
	alike := 0
	for i, e := range l.entries {
		switch {
		case e == d, e.Host == d.Host && e.Allowed && isLookup(d):
			return
		case e.Host == d.Host && d.Allowed && isLookup(e):
			l.entries[i] = d
			return
		case e.Allowed == d.Allowed:
			alike++
		}
	}
	if alike == maxConnections {
		l.cut = true
		return
	}
	l.entries = append(l.entries, d)
}

func (l *connectionList) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unrecorded = err
}

func (l *connectionList) connections() []Connection {
	list := []Connection{}
	for _, d := range l.entries {
		list = append(list, connection(d))
	}
	return list
}

func connection(d egress.Decision) Connection {
	c := Connection{Host: d.Host, Allowed: d.Allowed, Reason: d.Reason}
	if d.Port != 0 {
		c.Port = &d.Port
	}
	return c
}

// explain adds the first denial to a hint's cause and remedy, which may be
// empty. A denial is told even beside a timeout, which retrying it may have caused.
func (l *connectionList) explain(cause, remedy string) (string, string) {
	first := slices.IndexFunc(l.entries, func(d egress.Decision) bool { return !d.Allowed })
	if first < 0 {
		return cause, remedy
	}
	const maxNamed = 3
	denial := l.entries[first]
	var hosts, named []string
	for _, d := range l.entries[first:] {
		if d.Reason != denial.Reason || slices.Contains(hosts, d.Host) {
			continue
		}
		name := d.Host
		if hosts = append(hosts, name); d.Port != 0 {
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
