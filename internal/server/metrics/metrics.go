// Package metrics defines the server's Prometheus metrics. docs/reference/routes.md lists them.
package metrics

import (
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
)

// buckets are the upper bounds of every histogram, in seconds.
var buckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60}

// Set holds one server's metrics. The first label of each is the tenant, or "" for the whole server.
type Set struct {
	registry *prometheus.Registry

	Sandboxes, Queued                         *prometheus.GaugeVec
	MemoryReserved, MemoryCeiling, MemoryUsed *prometheus.GaugeVec
	DiskFree, DiskLow, DiskRefused            *prometheus.GaugeVec
	Ended, Calls, AuditWritten, Requests      *prometheus.CounterVec
	StartSeconds, RequestSeconds              *prometheus.HistogramVec
}

// New returns the metrics, in a registry of their own that also has those of the process and the Go runtime.
func New() *Set {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	gauge := func(name, help string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"tenant"})
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"tenant"}, labels...))
	}
	histogram := func(name, help, label string) *prometheus.HistogramVec {
		return factory.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"tenant", label})
	}
	return &Set{
		registry:       registry,
		Sandboxes:      gauge("sable_sandboxes", "Sandboxes that are admitted."),
		Queued:         gauge("sable_sandboxes_queued", "Requests that wait for admission."),
		MemoryReserved: gauge("sable_memory_reserved_bytes", "The sum of the admitted sandboxes' memory limits."),
		MemoryCeiling:  gauge("sable_memory_ceiling_bytes", "The memory that all sandboxes together may use."),
		MemoryUsed:     gauge("sable_memory_used_bytes", "The memory that all sandboxes together use."),
		DiskFree:       gauge("sable_disk_free_bytes", "Free space on the disk of SABLE_HOME."),
		DiskLow:        gauge("sable_disk_low", "1 while the disk of SABLE_HOME is nearly full."),
		DiskRefused:    gauge("sable_disk_refused", "1 while the tenant is refused for what it has written to the disk of SABLE_HOME."),
		Ended:          counter("sable_sandboxes_ended_total", "Sandboxes that have ended. The reason is that of the audit log's closed record.", "reason"),
		Calls:          counter("sable_calls_total", "Scripts, cells and commands that have ended.", "status"),
		AuditWritten:   counter("sable_audit_written_bytes_total", "About how much the tenant has added to the audit log."),
		Requests:       counter("sable_http_requests_total", "Requests that were answered.", "route", "status"),
		StartSeconds:   histogram("sable_sandbox_start_seconds", "Time to make a sandbox, once admitted.", "template"),
		RequestSeconds: histogram("sable_http_request_seconds", "Time to answer a request.", "route"),
	}
}

// Handler serves the series of the tenants that show accepts.
// The series of the process and the Go runtime count as the whole server's.
func (s *Set) Handler(show func(tenant string) bool) http.Handler {
	return promhttp.HandlerFor(prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := s.registry.Gather()
		for _, family := range families {
			family.Metric = slices.DeleteFunc(family.Metric, func(m *dto.Metric) bool { return !show(tenantOf(m)) })
		}
		return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool { return len(f.Metric) == 0 }), err
	}), promhttp.HandlerOpts{DisableCompression: true})
}

func tenantOf(m *dto.Metric) string {
	for _, label := range m.GetLabel() {
		if label.GetName() == "tenant" {
			return label.GetValue()
		}
	}
	return ""
}
