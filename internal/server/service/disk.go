package service

import (
	"crypto/rand"
	"io"
	"log/slog"
	"math"
	"os"
	"sync"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/server/metrics"
)

const (
	// writeHalfLife is how soon what a tenant wrote stops counting as recent.
	writeHalfLife = 10 * time.Minute
	// A reading of the disk is used until it is this old, or that much has been recorded.
	readingAge   = 50 * time.Millisecond
	readingBytes = 64 << 10
	// The audit log lets this much of a sandbox's output wait, for less than this long, before it writes it.
	maxUnwritten  = 1 << 20
	unwrittenTime = 250 * time.Millisecond
	// shortestLow keeps a burst of unwritten output from turning the state on and off.
	shortestLow = 10 * time.Second
	maxBallast  = 4 << 20
	// recordBytes is about what a record takes beside its data, and fileBytes what each file in it adds.
	recordBytes = 1 << 10
	fileBytes   = 256
)

// lowMark is the free space below which the disk is nearly full.
func lowMark(total int64) int64 { return min(total/4, 1<<30) }

// floorMark is the free space that is kept for the records of what is already running.
func floorMark(total int64) int64 { return max(lowMark(total)/8, min(lowMark(total)/2, 1<<20)) }

// disk decides who may go on writing to SABLE_HOME, through the audit log or through scratch space.
//
// Below the low mark, each tenant's allowance is half of what is left above the floor. The
// tenant that has lately written the most is judged by all of that, so it is refused
// first. The others are judged only by what they write from then on. Below the floor all are refused.
//
// A nil disk refuses nothing.
type disk struct {
	measure func() (statedir.Space, error)
	logged  func(tenant string) int64 // all that it has added to the audit log
	log     *slog.Logger
	metrics *metrics.Set

	mu        sync.Mutex
	writers   map[string]*writer
	unwritten map[string]unwritten // by sandbox
	read      time.Time
	noted     int64          // bytes recorded since then
	space     statedir.Space // less what is unwritten
	lowSince  time.Time      // zero unless the disk is nearly full
	freeThen  int64
	ballast   *os.File // holds room for the last records, in case something else fills the disk
}

// writer is what one tenant has put on the disk, in bytes.
type writer struct {
	logged   int64
	scratch  int64
	recent   float64 // of logged
	sinceLow int64   // of both
	refused  bool
	overrun  int64 // logged since it was refused
}

type unwritten struct {
	tenant string
	bytes  int64
	last   time.Time
}

func (d *disk) writer(tenant string) *writer {
	if d.writers[tenant] == nil {
		d.writers[tenant] = &writer{}
	}
	return d.writers[tenant]
}

func (d *disk) low() bool { return !d.lowSince.IsZero() }

// refresh reads the disk and decides which tenants are refused, unless the last reading is recent enough.
func (d *disk) refresh() {
	now := time.Now()
	if now.Sub(d.read) < readingAge && d.noted < readingBytes {
		return
	}
	space, err := d.measure()
	if err != nil || space.Total == 0 { // some file systems do not say
		return
	}
	d.countWrites(now)
	d.read, d.noted, d.space = now, 0, space
	waiting := map[string]int64{}
	for id, u := range d.unwritten {
		if now.Sub(u.last) > unwrittenTime {
			delete(d.unwritten, id)
			continue
		}
		waiting[u.tenant] += u.bytes
		d.space.Free -= u.bytes
	}
	d.metrics.DiskFree.WithLabelValues("").Set(float64(space.Free))
	d.updateLow(now, space.Free)
	d.updateRefusals(waiting)
}

func (d *disk) countWrites(now time.Time) {
	fade := math.Exp2(-float64(now.Sub(d.read)) / float64(writeHalfLife))
	if d.low() {
		fade = 1 // or a refused tenant would get in again and again, until nothing was left
	}
	for tenant, w := range d.writers {
		added := d.logged(tenant) - w.logged
		w.logged += added
		w.recent = w.recent*fade + float64(added)
		w.sinceLow += added
		w.overrun += added
		d.metrics.AuditWritten.WithLabelValues(tenant).Add(float64(added))
	}
}

// updateLow takes the free space as the file system gives it.
func (d *disk) updateLow(now time.Time, free int64) {
	mark := lowMark(d.space.Total)
	switch {
	case !d.low() && d.space.Free < mark:
		d.lowSince, d.freeThen = now, free
		for _, w := range d.writers {
			w.sinceLow = 0
		}
		d.log.Error("the disk of SABLE_HOME is nearly full; free some space, run `sable audit prune`, or set audit_max_size", "free", roughly(free))
	case d.low() && d.space.Free > mark+mark/4 && (free > d.freeThen || now.Sub(d.lowSince) > shortestLow):
		d.lowSince = time.Time{}
		d.log.Info("the disk of SABLE_HOME has room again", "free", roughly(free))
	}
	d.metrics.DiskLow.WithLabelValues("").Set(oneIf(d.low()))
	if free < floorMark(d.space.Total)/2 {
		d.dropBallast()
	}
}

func (d *disk) allowance() int64 { return (d.space.Free - floorMark(d.space.Total)) / 2 }

func (d *disk) updateRefusals(waiting map[string]int64) {
	var heaviest string
	var most int64
	for tenant, w := range d.writers {
		if all := int64(w.recent) + w.scratch + waiting[tenant]; all > most {
			heaviest, most = tenant, all
		}
	}
	for tenant, w := range d.writers {
		counted, allowance := w.sinceLow+waiting[tenant], max(d.allowance(), floorMark(d.space.Total)/4)
		if tenant == heaviest {
			counted = most
		}
		if w.refused {
			allowance /= 2 // so that it is not let in and refused again and again
		}
		refused := d.low() && counted > allowance
		if refused && !w.refused {
			w.overrun = 0
			d.log.Warn("the tenant is refused until the disk of SABLE_HOME has room", "tenant", tenant, "written", roughly(counted))
		}
		w.refused = refused
		d.metrics.DiskRefused.WithLabelValues(tenant).Set(oneIf(refused))
	}
}

func oneIf(on bool) float64 {
	if on {
		return 1
	}
	return 0
}

// admit refuses a sandbox or a call that will first add that many bytes to the log.
func (d *disk) admit(tenant string, bytes int64) error {
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	w := d.writer(tenant)
	d.refresh()
	// A record is on the disk three times over until the write-ahead log is folded in.
	if bytes > readingBytes && d.space.Total != 0 && d.space.Free-3*bytes < lowMark(d.space.Total)/2 {
		return errdefs.Classf(ErrServerDisk, "the disk of the server's SABLE_HOME is too full to record a call of this size; send less code, or ask the operator to free some space")
	}
	d.noted += bytes
	return d.refusal(w)
}

func (d *disk) refusal(w *writer) error {
	switch {
	case w.refused:
		return errdefs.Classf(ErrServerDisk, "the disk of the server's SABLE_HOME is nearly full, and you have written more than your share of it, so your calls are refused and stopped; ask the operator to free some space, and then print and write less")
	case d.low() && d.allowance() < 0:
		return errdefs.Classf(ErrServerDisk, "the disk of the server's SABLE_HOME is full, so calls are refused and stopped; your sandboxes are kept, so ask the operator to free some space")
	}
	return nil
}

// noteOutput counts output that the log has taken, and returns why its call must stop, if it must.
func (d *disk) noteOutput(tenant, sandbox string, bytes int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	w := d.writer(tenant)
	d.unwritten[sandbox] = unwritten{tenant, min(d.unwritten[sandbox].bytes+bytes, maxUnwritten), time.Now()}
	d.noted += bytes
	d.refresh()
	return d.refusal(w)
}

// overrun reports whether a tenant's records keep coming although its calls are refused, and this sandbox
// is one that makes them. late is what the sandbox has added since the tenant overran, and gains bytes.
func (d *disk) overrun(tenant string, late *int64, bytes int64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	w := d.writer(tenant)
	d.refresh()
	if !w.refused || w.overrun <= max(d.allowance(), 0)+maxUnwritten {
		*late = 0
		return false
	}
	*late += bytes
	return *late > lowMark(d.space.Total)/512 // enough for the tenant to fetch the files of its other sandboxes
}

func (d *disk) totalLogged() (total int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for tenant := range d.writers {
		total += d.logged(tenant)
	}
	return total
}

// keepBallast takes room that dropBallast gives back. The file has no name, so it goes with the process.
func (d *disk) keepBallast(dir string) {
	if d.ballast != nil || d.low() || d.space.Total == 0 {
		return
	}
	f, err := os.CreateTemp(dir, "ballast")
	if err != nil {
		return // the server then does without
	}
	d.ballast = f
	_ = os.Remove(f.Name())
	// Random bytes take their room on a file system that compresses, too.
	_, _ = io.CopyN(f, rand.Reader, min(floorMark(d.space.Total)/2, maxBallast))
}

func (d *disk) dropBallast() {
	if d.ballast != nil {
		d.ballast.Close()
		_ = os.Remove(d.ballast.Name()) // Windows refused while it was open
		d.ballast = nil
	}
}

func (d *disk) close() {
	if d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.dropBallast()
	}
}

// Health returns what keeps the server from serving every tenant, or nil. Anyone may read it.
func (s *Service) Health() error {
	d := s.disk
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refresh()
	if !d.low() {
		return nil
	}
	return errdefs.Unavailablef("the disk of SABLE_HOME is nearly full, so the tenants that write the most are refused; free some space, or run `sable audit prune`")
}
