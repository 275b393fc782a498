//go:build unix

// Package conformance is the one test suite that every back end must pass. It
// holds what isolation promises, and ordinary programs that break other sandboxes.
//
// A back end's test is a call to Run, in a package whose TestMain is
// testenv.Main. A case is left out only for a capability that the back end does
// not declare.
//
// No case times anything, so the suite passes under emulation too. Probes aim
// only at canaries and listeners that the case made, and every hog has a bound
// of its own.
package conformance

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/testing/testenv"
)

// Target is a back end under test.
type Target struct {
	Backend sable.Backend
	// Image is the image to use, or empty for the back end's default. It needs
	// python3 and bash, and cases say what else they need.
	Image string
	// Root has every case run as root in a writable root, and adds the subjects root and sudo.
	Root bool
	// Pool, if not nil, has each case take its sandboxes from a pool of their own.
	Pool *sable.PoolOptions
	// Leftovers lists what exists of a sandbox outside this machine's processes,
	// cgroups and SABLE_HOME, such as a container. It may be nil.
	Leftovers func(sandboxID string) []string
	// Only narrows the run to these subjects, or to single cases written
	// subject/name. It is for a variant of a back end that another test runs whole.
	// SABLE_TEST_WHOLE=1 lifts it.
	Only []string
	// Variant leaves out the subjects inside, for a target whose guest and kernel another one tests in full.
	// SABLE_TEST_WHOLE=1 lifts it too.
	Variant bool
	// Slow has a container's cases move as little data as those under stronger isolation.
	Slow bool
	// Reference has `make test` run all but the heavy cases. For other targets it runs only mainPath.
	Reference bool
}

// mainPath is the few cases that show that a back end works at all.
var mainPath = []string{"scripts/one_shot", "files/list_and_remove", "containment/host_files", "containment/system_calls"}

// inside is the subjects that do not depend on how the guest was started, nor on what carries its stream.
var inside = []string{"cells", "shells", "earlier", "libraries", "clients", "git", "pools"}

// heavy is the subjects and cases that move much data, load large programs or wait.
var heavy = []string{
	"libraries", "clients", "packages", "output/huge_is_counted_and_not_kept", "output/fast_commands_keep_their_own", "files/transfers",
	"cells/lost_state_is_said", "limits/cpus", "limits/cpu_time_counts_children_that_nothing_waits_for",
	"hidden/appears_later", "hidden/appears_later_in_a_pool", "git/host_works_at_the_same_time", "undo/after_the_owner_dies",
}

// alone is the cases that no other may run beside: one lowers the bound on all originals, and one must tell its gate from others.
var alone = []string{"undo/destroying_more_than_is_kept_fails", "folders/a_dead_gate_fails_the_call"}

// FolderSubjects are those about host folders, for Target.Only.
var FolderSubjects = []string{
	"mounts", "hidden", "git", "held", "undo", "folders", "review",
	"limits/growth_of_a_workspace_is_stopped", "limits/growth_too_deep_to_measure_is_stopped",
}

// Engine is what depends on the engine that starts the guest and on what carries its stream, for Target.Only.
var Engine = []string{
	"containment", "commands", "background", "pause", "size", "scripts/one_shot", "files/list_and_remove",
	"limits/memory", "limits/pids", "limits/cpus", "limits/open_files", "limits/disk_covers_all_scratch",
	"limits/disk_covers_inodes_and_shared_memory", "limits/growth_of_a_workspace_is_stopped",
	"lifecycle/close_leaves_nothing", "lifecycle/owner_dies",
	"mounts/workspace_changes_reach_the_host", "mounts/read_only_and_writable", "mounts/hidden_files", "mounts/files_belong_to_the_folders_owner",
	"network/no_rules_deny_everything", "network/a_rule_is_a_host_and_a_port", "network/direct_dials_are_denials", "network/secret",
}

// listed reports whether the list has the case, or its whole subject.
func listed(list []string, subject, name string) bool {
	return slices.Contains(list, subject) || slices.Contains(list, subject+"/"+name)
}

// whole reports whether nothing may be left out or made smaller to save time.
func whole() bool { return os.Getenv("SABLE_TEST_WHOLE") != "" }

// group is the cases on one subject, by name.
type group map[string]func(*check)

var groups = map[string]group{
	"output":      outputCases,
	"scripts":     scriptCases,
	"commands":    commandCases,
	"background":  backgroundCases,
	"earlier":     earlierCases,
	"cells":       cellCases,
	"shells":      shellCases,
	"libraries":   libraryCases,
	"limits":      limitCases,
	"size":        sizeCases,
	"files":       fileCases,
	"entries":     entryCases,
	"pause":       pauseCases,
	"mounts":      mountCases,
	"hidden":      hiddenCases,
	"git":         gitCases,
	"held":        heldCases,
	"undo":        undoCases,
	"folders":     folderCases,
	"review":      reviewCases,
	"containment": containmentCases,
	"lifecycle":   lifecycleCases,
	"network":     networkCases,
	"packages":    packageCases,
	"pools":       poolCases,
	"clients":     clientCases(),
	"root":        rootCases,
	"sudo":        sudoCases,
}

// Run runs every case against the target.
func Run(t *testing.T, target Target) {
	backends, _ := backend.Candidates(target.Backend)
	for _, wanted := range slices.Concat(target.Only, mainPath, inside, heavy, alone) {
		if subject, name, single := strings.Cut(wanted, "/"); groups[subject] == nil || single && groups[subject][name] == nil {
			t.Fatalf("the suite has no %s", wanted)
		}
	}
	if whole() {
		target.Only, target.Variant = nil, false
	}
	spares := newSpares(t)
	for subject, cases := range groups {
		for name, run := range cases {
			if target.Only != nil && !listed(target.Only, subject, name) || target.Variant && listed(inside, subject, name) || (subject == "root" || subject == "sudo") && !target.Root {
				continue
			}
			t.Run(subject+"/"+name, func(t *testing.T) {
				quick := listed(mainPath, subject, name) || target.Reference && !listed(heavy, subject, name)
				if !quick {
					testenv.Slow(t)
				}
				if !listed(alone, subject, name) {
					t.Parallel()
				}
				run(&check{T: t, target: target, can: backends[0].Capabilities(), spares: spares})
			})
		}
	}
}
