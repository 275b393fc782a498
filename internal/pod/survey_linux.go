package pod

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/guest"
	"github.com/sable/sable/internal/wire"
)

func survey(request *Request) (report Report, err error) {
	report.GVisor, report.Nested = guest.OnGVisor(), os.Getpid() != 1
	// The kubelet names the API's service whatever the pod asks for.
	report.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"KUBERNETES_SERVICE_", "KUBERNETES_PORT", "HOSTNAME="}, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
	if !report.GVisor {
		report.readCgroup()
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) < 6 || !strings.HasPrefix(fields[5], "rw") {
			continue
		}
		point := unescape(fields[4])
		top, _, _ := strings.Cut(point[1:], "/")
		if slices.Contains([]string{"proc", "sys", "dev"}, top) || slices.Contains(request.Mounts, point) || slices.Contains(report.Foreign, wire.Text(point)) {
			continue
		}
		if _, err := os.ReadDir(point); err == nil {
			report.Foreign = append(report.Foreign, wire.Text(point))
		}
	}
	return report, err
}

// unescape undoes the octal escapes of mountinfo.
func unescape(field string) string {
	return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(field)
}

func (r *Report) readCgroup() {
	const dir = "/sys/fs/cgroup/"
	unlimited := func(file string) bool {
		text, _ := os.ReadFile(dir + file)
		first, _, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
		n, _ := strconv.ParseInt(first, 10, 64)
		return first == "max" || n < 0 || n > 1<<60
	}
	r.NoMemoryLimit = unlimited("memory.max") || unlimited("memory/memory.limit_in_bytes")
	r.NoCPULimit = unlimited("cpu.max") || unlimited("cpu/cpu.cfs_quota_us")
	if _, err := os.Stat(dir + "memory.events"); err == nil {
		r.Counters = wire.Counters{OOM: dir + "memory.events", Pids: dir + "pids.events", CPU: dir + "cpu.stat", Peak: dir + "memory.peak"}
	} else if _, err := os.Stat(dir + "memory/memory.oom_control"); err == nil {
		r.Counters = wire.Counters{
			OOM: dir + "memory/memory.oom_control", Pids: dir + "pids/pids.events",
			CPU: dir + "cpuacct/cpuacct.usage", Peak: dir + "memory/memory.max_usage_in_bytes",
		}
	}
}
