// Package metrics keeps figures for each tenant and writes them in Prometheus's
// text format. The official client is not used because it and protobuf would add
// more than a millisecond of package initialisation to every `sable run`.
package metrics

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// buckets are the upper bounds of every histogram, in seconds.
var buckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60}

// Registry is safe for concurrent use. Its zero value is ready.
type Registry struct {
	mu       sync.Mutex
	families []*Family
}

// Family is one metric. Its first label is always the tenant.
type Family struct {
	registry         *Registry
	name, kind, help string
	labels           []string
	series           map[seriesKey]*series
}

type seriesKey struct {
	tenant string
	values [2]string
}

type series struct {
	value  float64 // of a histogram, the sum
	counts []int64 // of a histogram: one for each bucket, and then +Inf
}

// New adds a "counter", a "gauge" or a "histogram" with at most two more labels.
func (r *Registry) New(kind, name, help string, labels ...string) *Family {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := &Family{r, name, kind, help, labels, map[seriesKey]*series{}}
	r.families = append(r.families, f)
	return f
}

// Add changes a counter or a gauge, or observes a value in a histogram. Label
// values must come from a small set.
func (f *Family) Add(n float64, tenant string, values ...string) {
	key := seriesKey{tenant: tenant}
	copy(key.values[:], values)
	f.registry.mu.Lock()
	defer f.registry.mu.Unlock()
	s := f.series[key]
	if s == nil {
		s = &series{}
		if f.series[key] = s; f.kind == "histogram" {
			s.counts = make([]int64, len(buckets)+1)
		}
	}
	if s.value += n; s.counts != nil {
		i, _ := slices.BinarySearch(buckets, n)
		s.counts[i]++
	}
}

// Since observes the time since start.
func (f *Family) Since(start time.Time, tenant string, values ...string) {
	f.Add(time.Since(start).Seconds(), tenant, values...)
}

// Text returns the series of the tenants that show accepts.
func (r *Registry) Text(show func(tenant string) bool) []byte {
	var out strings.Builder
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.families {
		header(&out, f.kind, f.name, f.help)
		keys := slices.SortedFunc(maps.Keys(f.series), func(a, b seriesKey) int {
			return slices.Compare([]string{a.tenant, a.values[0], a.values[1]}, []string{b.tenant, b.values[0], b.values[1]})
		})
		for _, key := range keys {
			if show(key.tenant) {
				f.write(&out, key)
			}
		}
	}
	return []byte(out.String())
}

func header(w io.Writer, kind, name, help string) {
	fmt.Fprintf(w, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
}

// write relies on label values being printable ASCII, which Go and Prometheus quote alike.
func (f *Family) write(w io.Writer, key seriesKey) {
	s, labels := f.series[key], fmt.Sprintf("tenant=%q", key.tenant)
	for i, name := range f.labels {
		labels += fmt.Sprintf(",%s=%q", name, key.values[i])
	}
	if s.counts == nil {
		fmt.Fprintf(w, "%s{%s} %v\n", f.name, labels, s.value)
		return
	}
	var total int64
	for i, count := range s.counts {
		bound := "+Inf"
		if total += count; i < len(buckets) {
			bound = fmt.Sprint(buckets[i])
		}
		fmt.Fprintf(w, "%s_bucket{%s,le=%q} %d\n", f.name, labels, bound, total)
	}
	fmt.Fprintf(w, "%s_sum{%s} %v\n%[1]s_count{%[2]s} %[4]d\n", f.name, labels, s.value, total)
}
