package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyTheChosenTenantsAreShown(t *testing.T) {
	set := New()
	set.StartSeconds.WithLabelValues("acme", "default").Observe(.002)
	set.Calls.WithLabelValues("other", "ok").Inc()
	set.DiskLow.WithLabelValues("").Set(1)
	owners := map[string]string{
		`sable_sandbox_start_seconds_bucket{template="default",tenant="acme",le="0.001"} 0`:  "acme",
		`sable_sandbox_start_seconds_bucket{template="default",tenant="acme",le="0.0025"} 1`: "acme",
		`sable_calls_total{status="ok",tenant="other"} 1`:                                    "other",
		`sable_disk_low{tenant=""} 1`:                                                        "",
		"\ngo_goroutines ":                                                                   "",
		"\ngo_memstats_heap_inuse_bytes ":                                                    "",
	}
	for _, shown := range []string{"acme", "other", ""} {
		answer := httptest.NewRecorder()
		set.Handler(func(tenant string) bool { return tenant == shown }).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		text := answer.Body.String()
		for series, owner := range owners {
			if strings.Contains(text, series) != (owner == shown) {
				t.Errorf("tenant %q, series %q of tenant %q:\n%s", shown, series, owner, text)
			}
		}
	}
}
