//go:build linux

package filesync_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/filesync"
	"github.com/sable/sable/internal/host/review"
)

// fails runs a line that succeeds in the sandbox, but not all of whose changes may reach the host.
func (p *pair) fails(line string) *sable.Result {
	p.t.Helper()
	r := p.sh(line)
	if r.Status != sable.StatusError || r.ExitCode != 125 || flags(r) == "" || !strings.Contains(r.Hint, "`sable changes apply "+p.ID()) {
		p.t.Errorf("%s: got %s, exit code %d, flags %q, hint %q, stderr %q", line, r.Status, r.ExitCode, flags(r), r.Hint, r.Stderr)
	}
	return r
}

func unrecorded(*review.Report) error { return nil }

// apply is `sable changes apply`. It returns the paths that are refused.
func (p *pair) apply(id string, paths ...string) (refused []string) {
	p.t.Helper()
	report, err := review.Apply(context.Background(), id, paths, unrecorded)
	must(p.t, err)
	for c := range report.Refused {
		refused = append(refused, string(c.Path))
	}
	slices.Sort(refused)
	return refused
}

// kept checks that `sable changes diff` shows a text at a path, and nothing that is hidden.
func (p *pair) kept(path, text string) {
	p.t.Helper()
	set, err := review.Open(p.ID())
	must(p.t, err)
	defer set.Close()
	var patch bytes.Buffer
	if _, err := set.Diff(&patch, []string{path}, func(*review.Change, error) {}); err != nil || !strings.Contains(patch.String(), text) || strings.Contains(patch.String(), "secret") {
		p.t.Errorf("the pending %s should have %q (%v):\n%s", path, text, err, &patch)
	}
}

func (p *pair) nothingIsPending() {
	p.t.Helper()
	if _, err := review.Open(p.ID()); !errors.Is(err, review.ErrSettled) {
		p.t.Errorf("changes are pending: %v", err)
	}
}

func TestNothingGoesWhileItsOtherHalfIsRefused(t *testing.T) {
	for name, line := range map[string]string{
		"onto a read-only file":  "mv -f notes locked",
		"edited on the way":      "echo more >> notes; mv -f notes locked",
		"packed":                 "chmod u+w /ro; gzip < notes > /ro/notes.gz; rm notes",
		"packed and emptied":     "chmod u+w /ro; gzip < notes > /ro/notes.gz; : > notes",
		"replaced by a folder":   "mv -f notes locked; mkdir notes; echo new > notes/new",
		"replaced by a link":     "mv -f notes locked; ln -s locked notes",
		"by way of another file": "tr a-z A-Z < notes > t; mv -f other locked; mv t other; rm notes",
		"past the size bound":    "mv notes large; truncate -s 1G large",
		"into a read-only mount": "chmod u+w /ro; mv notes /ro; echo more >> /ro/notes",
	} {
		t.Run(name, func(t *testing.T) {
			p := openWith(t, sable.Spec{Mounts: []sable.Mount{{Host: t.TempDir(), Guest: "/ro"}}}, "notes", "precious\n", "other", "other\n", "locked", "trusted")
			defer exec.Command("chmod", "-R", "u+rwX", p.far+"-ro").Run() //nolint:errcheck // the clean-up fails if it does
			p.fails(line)
			p.hostHas("notes", "precious\n")
			_, p.closed = p.Close(), true
			if refused := p.apply(p.ID()); !slices.Contains(refused, "notes") {
				t.Errorf("apply refused only %q", refused)
			}
			p.hostHas("notes", "precious\n")
			p.hostHas("other", "other\n")
			p.hostHas("locked", "trusted")
		})
	}
}

func TestNothingGoesIntoAFolderThatIsTooDeepToFollow(t *testing.T) {
	p := open(t, "notes", "precious")
	filesync.Write(t, p.far, strings.Repeat("d/", 140)+"notes", "precious")
	must(t, os.Remove(p.far+"/notes"))
	p.closed = true
	if err := p.Close(); err == nil || !slices.Equal(p.apply(p.ID()), []string{"notes"}) {
		t.Errorf("got %v", err)
	}
	p.hostHas("notes", "precious")
}

func TestAMoveAcrossTwoCalls(t *testing.T) {
	p := open(t, "notes", "precious\n", "unrelated", "x", "locked", "trusted\n")
	p.fails("chmod u+w locked; cat notes > locked; echo more >> locked")
	p.fails("rm notes unrelated")
	p.hostHas("[nu]*", "precious\n")

	// The sandbox has the host's version again, so what it writes now does not include the first version.
	p.fails("chmod u+w locked; echo second >> locked")
	p.kept("locked", "+second")
	set, err := review.Open(p.ID())
	must(t, err)
	set.Close()
	p.kept(string(set.Changes[1].Path), "+precious")
	p.hostHas("notes", "precious\n")
}

func TestAMoveIntoAConflict(t *testing.T) {
	p := open(t, "from", "precious\n", "edit", "old")
	must(t, os.Remove(p.far+"/from"))
	filesync.Write(t, p.far, "to", "PRECIOUS\n", "edit", "new")
	filesync.Write(t, p.near, "to", "host")
	if r := p.fails("true"); flags(r) != "not_copied from, conflict to" {
		t.Errorf("got %s", flags(r))
	}
	for glob, want := range map[string]string{"from": "precious\n", "to": "host", "to.sable-conflict-*": "PRECIOUS\n", "edit": "new"} {
		p.hostHas(glob, want)
	}
	p.kept("to", "+PRECIOUS")

	p.prints("cat to.sable-conflict-* >> to; rm to.sable-conflict-*", "")
	p.hostHas("[ft]*", "hostPRECIOUS\n")
	p.nothingIsPending()
}

func TestTheCodeCanTakeBackWhatWasRefused(t *testing.T) {
	p := open(t, "edit", "old")
	if r := p.fails("truncate -s 1G sparse; printf new > edit"); !strings.Contains(r.Hint, "only the sandbox has 1") {
		t.Errorf("got %s", r.Hint)
	}
	p.hostHas("*", "old")
	p.prints("rm sparse", "")
	p.hostHas("*", "new")
	p.nothingIsPending()
}

func TestADiscardGivesTheSandboxTheHostsVersion(t *testing.T) {
	p := open(t, "notes", "precious", "edit", "old", "locked", "trusted\n")
	p.fails("mv -f notes locked; echo new > edit")
	p.prints("cat edit; ls", "new\nedit\nlocked\n")
	must(t, review.Discard(p.ID(), unrecorded))
	p.prints("cat edit notes", "oldprecious")
	p.nothingIsPending()
}

func TestACallFailsThoughAnotherSawItsChangeFirst(t *testing.T) {
	p := open(t, "notes", "precious", "locked", "trusted\n")
	first, err := p.Start(t.Context(), sable.Command{Argv: []string{"sh", "-c", "mv -f notes locked; until [ -e /tmp/go ]; do sleep 0.01; done"}})
	must(t, err)
	for p.sh("[ ! -e notes ]").ExitCode == 1 {
	}
	p.sh("touch /tmp/go")
	if r, err := first.Wait(t.Context()); err != nil || r.ExitCode != 125 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestAFileCallFailsWithTheCommand(t *testing.T) {
	p := open(t, "locked", "trusted\n")
	p.sh("true")
	must(t, os.Chmod(p.far+"/locked", 0o644))
	if err := p.WriteFile(t.Context(), "locked", []byte("mine\n")); err == nil || !strings.Contains(err.Error(), "`sable changes ls "+p.ID()) {
		t.Errorf("got %v", err)
	}
	p.kept("locked", "+mine")
}

func TestUnderReviewARefusedCopyBackIsASetOfItsOwn(t *testing.T) {
	p := openWith(t, sable.Spec{Review: true}, "notes", "precious", "locked", "trusted\n")
	p.fails("mv -f notes locked; printf new > new")
	must(t, p.Close())
	id, err := review.Resolve(p.ID())
	must(t, err)
	if refused := p.apply(id); refused != nil {
		t.Errorf("the review refused %q", refused)
	}
	if refused := p.apply(p.ID() + "-copy"); !slices.Equal(refused, []string{"locked", "notes"}) {
		t.Errorf("the copy-back refused %q", refused)
	}
	p.hostHas("notes", "precious")
	p.hostHas("new", "new")
}

type events struct {
	mu  sync.Mutex
	all []sable.Event
}

func (e *events) Record(_ context.Context, event *sable.Event) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.all = append(e.all, *event)
	return nil
}

func TestTheRecordSaysWhatWasNotCopied(t *testing.T) {
	var log events
	p := openWith(t, sable.Spec{Recorder: &log}, "notes", "precious", "locked", "trusted\n")
	r := p.fails("mv -f notes locked")
	must(t, p.Close())
	files := slices.ContainsFunc(log.all, func(e sable.Event) bool {
		return e.Kind == sable.EventFiles && len(e.Files) == 2 && e.Files[0].Flag == "not_copied" && e.Err != nil && strings.Contains(e.Err.Error(), "sable changes apply "+p.ID())
	})
	result := slices.ContainsFunc(log.all, func(e sable.Event) bool {
		return e.Result != nil && e.Result.ExitCode == 125 && e.Result.Hint == r.Hint
	})
	if !files || !result {
		t.Errorf("got %+v", log.all)
	}
}
