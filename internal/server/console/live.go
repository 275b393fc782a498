package console

import (
	"context"
	"slices"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/httpx"
	"github.com/sable/sable/internal/server/service"
)

type liveSandbox struct {
	api.Sandbox
	Usage *usage `json:"usage"` // nil if the guest did not answer in time
}

// usage is as the guest reports it, so it may be false.
type usage struct {
	Load        float64 `json:"load"`
	CPUMS       int64   `json:"cpu_ms"`
	Memory      int64   `json:"memory"`
	MemoryLimit int64   `json:"memory_limit"`
	Disk        int64   `json:"disk"`
	DiskLimit   int64   `json:"disk_limit"`
}

func usageOf(sample *service.Sample, limits config.Limits) *usage {
	if sample == nil {
		return nil
	}
	return &usage{
		Load: sample.Load, CPUMS: sample.CPU.Milliseconds(),
		Memory: sample.Memory, MemoryLimit: limits.Memory, Disk: sample.Disk, DiskLimit: limits.Disk,
	}
}

type live struct {
	Sandboxes []liveSandbox `json:"sandboxes"` // oldest first, so that none moves from under the pointer
	Total     int           `json:"total"`
}

// live returns a page of sandboxes after the first "skip", or only "sandbox".
func (c *Console) live(ctx context.Context, r *Request) (any, error) {
	skip, err := httpx.Number(r.Query, "skip", 0)
	if err != nil {
		return nil, err
	}
	list := c.service.Sandboxes(r.Caller)
	if id := r.Query.Get("sandbox"); id != "" {
		list = slices.DeleteFunc(list, func(sb *service.Sandbox) bool { return sb.ID() != id })
	}
	page := &live{Sandboxes: []liveSandbox{}, Total: len(list)}
	list = list[min(skip, int64(len(list))):]
	list = list[:min(pageRows, len(list))]
	for i, sample := range service.SampleAll(ctx, list) {
		sb := list[i]
		page.Sandboxes = append(page.Sandboxes, liveSandbox{httpx.DescribeSandbox(sb), usageOf(sample, sb.Limits)})
	}
	return page, nil
}
