package doctor

import (
	"fmt"
	"math"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/probe"
)

// The range of limits that the probe is tried under. Below it, a sandbox takes too long to start.
const leastCPUs, mostCPUs = 0.03, 0.25

// cpus first finds what share the machine has to spare, and then sets a limit well
// below that. Otherwise other programs would pass for the guard on a busy machine.
func cpus(p *prober) {
	free := p.spin(0, "1")
	if free.Pinned { // to one core, whatever the fraction
		p.check(free.Within(1), "pinned to one core, the code got "+free.String())
		return
	}
	spare := free.Used / free.Wall
	limit := min(max(math.Round(spare/4*100)/100, leastCPUs), mostCPUs)
	err := p.runOne(func(p *prober) { p.underCPULimit(limit) })
	if err != nil && limit < mostCPUs { // a slow back end may not start on so little
		limit = mostCPUs
		p.underCPULimit(limit)
	} else {
		abortOn(err)
	}
	if spare < 2*limit {
		p.note = fmt.Sprintf("the machine is so busy that the probe gets only %.2f CPUs anyway; for a harder test, try again when it is quiet", spare)
	}
}

func (p *prober) underCPULimit(limit float64) {
	seconds := "1.5"
	if limit < 0.1 { // or the kernel's ticks would be much of the allowance
		seconds = "4"
	}
	share := p.spin(limit, seconds)
	p.check(share.Within(limit), fmt.Sprintf("under a limit of %g, the code got %s", limit, share))
}

// spin runs the hog in a sandbox of its own. A limit of 0 is the default one.
func (p *prober) spin(limit float64, seconds string) probe.CPUShare {
	r := p.exec(p.open(limited(sable.Limits{CPUs: limit})), probe.Python(probe.CPUHog, seconds))
	share, err := probe.ReadCPUShare(r)
	if err != nil {
		abortOn(fmt.Errorf("it gave %s", describe(r)))
	}
	return share
}
