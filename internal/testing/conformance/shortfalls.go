//go:build unix

package conformance

import (
	"os/exec"
	"regexp"
	"sync"

	"github.com/sable/sable"
)

// These are the known shortfalls of some engines. A case expects less only where one of them applies.

// runscVersion is that of the runsc on PATH, which the rigs give to Docker and Kubernetes too.
var runscVersion = sync.OnceValue(func() string {
	out, _ := exec.Command("runsc", "--version").Output() // with none, the cases expect a current release
	return string(out)
})

// releasedBefore takes what `runsc --version` prints, and a date as YYYYMMDD.
// A build that names no date, as one from source, counts as current.
func releasedBefore(version, date string) bool {
	found := regexp.MustCompile(`^runsc version \S*?(20\d{6})`).FindStringSubmatch(version)
	return found != nil && found[1] < date
}

// openDescriptors says that the code may open the guest's files, pipes and (empty) environment through /proc.
func (b *testSandbox) openDescriptors() bool {
	return b.onGVisor() && releasedBefore(runscVersion(), "20251201")
}

// endlessTerminals says that a terminal may be unable to give its reader end-of-file. The release of
// December 2022 has that fault. The first one without it is not known, so the date is a late one.
func (b *testSandbox) endlessTerminals() bool {
	return b.onGVisor() && releasedBefore(runscVersion(), "20251201")
}

// throttledCPU says that the time for which the limit on CPUs holds the code back counts as its CPU
// time. No release is known to lack that, and only the gvisor back end has a cgroup's count to correct it.
func (b *testSandbox) throttledCPU() bool { return b.onGVisor() && b.Isolation().Backend != "gvisor" }

// looseForks says that, with neither a cgroup nor a user id of its own, a burst of forks may pass the limit.
func (b *testSandbox) looseForks() bool {
	return b.Isolation().Level == sable.LevelProcess && b.weakened("pids")
}

// podInterface says that the code has an interface besides loopback, on which a policy drops its traffic.
func (b *testSandbox) podInterface() bool {
	return b.Isolation().Backend == "kubernetes" && b.weakened("network")
}

// mountsInPlace says that the code uses any folder but the workspace as it is, so that Sable can neither guard it nor undo changes to it.
func (c *check) mountsInPlace() bool { return c.can.Level == string(sable.LevelProcess) && !c.can.Gate }

// fixedLayout says that a mount may need a guest path that the code's user could make, as in a remote sandbox with no namespaces.
func (c *check) fixedLayout() bool { return c.can.Level == string(sable.LevelHosted) }

// showsItsMachine says that /proc tells of more than the limits: there are no mounts to cover it with, or a runtime's own kernel makes it.
func (b *testSandbox) showsItsMachine() bool {
	return b.weakened("processes") || b.sharesCgroup() && b.Isolation().Level != sable.LevelContainer
}

// sharesCgroup says that the code sees a container's cgroup, which holds the guest too.
func (b *testSandbox) sharesCgroup() bool {
	return b.Isolation().Backend == "docker" || b.Isolation().Backend == "kubernetes"
}
