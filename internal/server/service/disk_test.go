package service

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sable/sable/internal/base/statedir"
)

func TestTenantsAreRefusedInOrderAsTheDiskFills(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, free, logged := bare(account{}, nil), int64(10*gib), map[string]int64{}
		s.disk = &disk{
			measure: func() (statedir.Space, error) { return statedir.Space{Free: free, Total: 100 * gib}, nil },
			logged:  func(tenant string) int64 { return logged[tenant] },
			log:     s.log, metrics: s.Metrics, writers: map[string]*writer{}, unwritten: map[string]unwritten{},
		}
		write := func(tenant string, bytes int64) { logged[tenant], free = logged[tenant]+bytes, free-bytes }
		expect := func(when string, healthy bool, want ...string) {
			t.Helper()
			time.Sleep(time.Second)
			refused := slices.DeleteFunc([]string{"hog", "busy", "modest"}, func(tenant string) bool { return s.disk.admit(tenant, 0) == nil })
			if !slices.Equal(refused, want) || (s.Health() == nil) != healthy {
				t.Errorf("%s: %q are refused, and health is %v", when, refused, s.Health())
			}
		}
		expect("at first", true)
		write("busy", 2*gib)
		write("hog", 6*gib)
		expect("with room", true)
		write("hog", gib+mib)
		write("modest", mib)
		expect("nearly full", false, "hog")
		time.Sleep(24 * time.Hour)
		expect("a day later", false, "hog")
		if s.disk.admit("modest", 200*mib) == nil {
			t.Error("one large call could take the rest")
		}
		write("busy", 400*mib)
		expect("when the next one floods", false, "hog", "busy")
		free = 0
		expect("when something else has filled it", false, "hog", "busy", "modest")
		free = 900 * mib
		expect("with a little room again", false, "hog", "busy")
		free = 2 * gib
		expect("with room again", true)
	})
}

func TestOnlyTheSandboxThatGoesOnWritingOverruns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, logged := bare(account{}, nil), int64(0)
		d := &disk{
			measure: func() (statedir.Space, error) { return statedir.Space{Free: 10*gib - logged, Total: 100 * gib}, nil },
			logged:  func(string) int64 { return logged },
			log:     s.log, metrics: s.Metrics, writers: map[string]*writer{}, unwritten: map[string]unwritten{},
		}
		var flooding, quiet int64
		write := func(sandbox *int64, bytes int64) bool {
			logged += bytes
			time.Sleep(time.Second)
			return d.overrun("hog", sandbox, bytes)
		}
		for !write(&flooding, 10*mib) {
			if logged > 10*gib {
				t.Fatal("the flood has filled the disk")
			}
		}
		for range 1000 {
			if write(&quiet, recordBytes) {
				t.Fatal("fetching files would end another of the tenant's sandboxes")
			}
		}
	})
}
