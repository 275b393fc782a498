package pod

import (
	"os"
	"slices"
	"strings"

	"github.com/sable/sable/internal/guest/agent"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

func inspect(request *podmsg.Request) (report podmsg.Report, err error) {
	report.GVisor, report.Nested = agent.OnGVisor(), os.Getpid() != 1
	// The kubelet names the API's service whatever the pod asks for.
	report.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"KUBERNETES_SERVICE_", "KUBERNETES_PORT", "HOSTNAME="}, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
	if !report.GVisor {
		cgroup := agent.OwnCgroup()
		report.NoMemoryLimit, report.NoCPULimit = cgroup.Memory == protocol.Unlimited, cgroup.CPUQuota == protocol.Unlimited
		report.Counters = cgroup.Counters
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) < 6 || !strings.HasPrefix(fields[5], "rw") {
			continue
		}
		point := unescape(fields[4])
		top, _, _ := strings.Cut(point[1:], "/")
		if slices.Contains([]string{"proc", "sys", "dev"}, top) || slices.Contains(request.Mounts, point) || slices.Contains(report.OtherWritable, protocol.Text(point)) {
			continue
		}
		if _, err := os.ReadDir(point); err == nil {
			report.OtherWritable = append(report.OtherWritable, protocol.Text(point))
		}
	}
	return report, err
}

// unescape undoes the octal escapes of mountinfo.
func unescape(field string) string {
	return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(field)
}
