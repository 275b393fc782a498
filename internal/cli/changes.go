package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/changelist"
	"github.com/sable/sable/internal/host/review"
)

// exitPending means that apply or undo refused some of what it was asked for.
const exitPending = 1

func newChanges() *cobra.Command {
	return group(&cobra.Command{
		Use:   "changes",
		Short: "Undo what code did to host folders, or review, apply and discard what waits",
		Long: `What code changes in a host folder can be undone for a week, or until room is needed.
With --workspace DIR --review, the code's changes wait here and DIR is untouched.
So do changes to files that the host's tools run unasked, and those to a copied
folder whose copy-back was interrupted, failed or was refused.
They go by the sandbox's id, of which the first four characters may be enough.`,
	}, newChangesList(), newChangesDiff(), newChangesApply(), newChangesUndo(), newChangesDiscard())
}

func needsSandbox(_ *cobra.Command, args []string) error {
	if len(args) == 0 || args[0] == "" {
		return errors.New("name a sandbox; `sable changes ls` lists those that have changes")
	}
	return nil
}

// withChanges calls use with the id of a sandbox's changes. That none are left is no failure.
func withChanges(sandbox string, use func(id string) error) error {
	id, err := review.Resolve(sandbox)
	if err == nil {
		err = use(id)
	}
	switch {
	case errors.Is(err, review.ErrSettled):
		say("sandbox " + sandbox + " has no pending changes")
		return nil
	case errors.Is(err, syscall.EPIPE):
		return exitStatus(exitBrokenPipe)
	}
	return err
}

// hasHeld reports whether a call has left changes that wait for a person even without a review.
func hasHeld(result *sable.Result) bool {
	return result != nil && slices.ContainsFunc(result.Files, func(f sable.FileChange) bool { return f.Flag == review.FlagHeld || f.Flag == review.FlagGit })
}

// announceChanges tells a person what a sandbox has left for them.
func announceChanges(id string, stderr *lineEnd) {
	set, err := review.Open(id)
	if err != nil {
		return // it changed nothing, or its end has said what is wrong
	}
	set.Close()
	stderr.finish()
	say(fmt.Sprintf("%s pending; see `sable changes diff %s`, then apply or discard", countChanges(len(set.Changes)), id))
}

func countChanges(n int) string {
	if n == 1 {
		return "1 change"
	}
	return fmt.Sprintf("%d changes", n)
}

// remarks prints a note about each change on stderr. A folder's note stands for its contents that have the same reason.
type remarks struct {
	last, reason string
}

func (r *remarks) add(verb string, c *review.Change, why error) {
	reason := message(why)
	if errors.Is(why, review.ErrHeld) && c.Flag != "" {
		reason = "it is flagged " + c.Flag + ", so " + reason
	}
	r.note(verb+" "+describeChange(c), c, reason)
}

func (r *remarks) note(subject string, c *review.Change, reason string) {
	if len(c.Path) > len(r.last) && string(c.Path[:len(r.last)+1]) == r.last+"/" && reason == r.reason {
		return
	}
	r.last, r.reason = string(c.Path), reason
	say(subject + ": " + reason)
}

var errOutward = errors.New("it may lead out of the workspace")

func newChangesDiff() *cobra.Command {
	return &cobra.Command{
		Use:   "diff ID [PATH...]",
		Short: "Print the changes as a patch that `git apply` accepts",
		Long: `Print all the changes, or those at and beneath the paths, as a patch that
"git apply" accepts. What a patch cannot hold is named on stderr.`,
		Example: "  sable changes diff 3f9a | less",
		Args:    needsSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			return withChanges(args[0], func(id string) error {
				set, err := review.Open(id)
				if err != nil {
					return err
				}
				defer set.Close()
				type remark struct {
					verb   string
					change *review.Change
					why    error
				}
				var later []remark // after the patch, where they are seen
				chosen, err := set.Diff(os.Stdout, args[1:], func(c *review.Change, why error) { later = append(later, remark{"not shown:", c, why}) })
				for _, c := range chosen {
					if c.Flag == review.FlagOutward {
						later = append(later, remark{"flagged outward_link:", c, errOutward})
					}
				}
				var r remarks
				for _, each := range later {
					r.add(each.verb, each.change, each.why)
				}
				if len(chosen) > 0 && isRepositorySubfolder(string(set.Workspace)) {
					say(`the workspace is a subfolder of a repository, where git apply skips every file unless it is given --directory="$(git rev-parse --show-prefix)"`)
				}
				if set.Running {
					say("the sandbox is still running, so there may be more")
				}
				return err
			})
		},
	}
}

// isRepositorySubfolder reports whether the nearest .git is in a folder above dir.
func isRepositorySubfolder(dir string) bool {
	for at := dir; filepath.IsAbs(at); at = filepath.Dir(at) {
		if _, err := os.Lstat(filepath.Join(at, ".git")); err == nil {
			return at != dir
		} else if at == filepath.Dir(at) {
			break
		}
	}
	return false
}

func newChangesApply() *cobra.Command {
	var keeping func() review.Keeping
	apply := &cobra.Command{
		Use:   "apply ID [PATH...]",
		Short: "Apply all the changes to the workspace, or those at and beneath the paths",
		Long: `Apply all the changes, or those at and beneath the paths, which are relative to
the workspace. A file that changed on the host meanwhile is refused, and a new
.git is applied only when it is named. A file that may have been moved to one
that is refused is neither deleted nor replaced, unless it is named alone. After an
interruption, run it again.

The exit status is 1 if some changes were refused. Those stay pending.`,
		Example: "  sable changes apply 3f9a\n  sable changes apply 3f9a src README.md",
		Args:    needsSandbox,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := interruptible(cmd.Context())
			return withChanges(args[0], func(id string) error {
				var report *review.Report
				err := audited(func(record func(*review.Report) error) (err error) {
					report, err = review.Apply(keeping().Context(ctx), id, args[1:], record)
					return err
				})
				if report == nil {
					return err
				}
				return errors.Join(tellApplied(ctx, id, report, err == nil), err)
			})
		},
	}
	keeping = addKeepingFlags(apply)
	return apply
}

// tellApplied returns the exit status of an apply that ended cleanly.
func tellApplied(ctx context.Context, id string, report *review.Report, clean bool) error {
	var r remarks
	conflicts, waits := false, false
	for _, c := range report.Changes {
		switch why := report.Refused[c]; {
		case errors.Is(why, review.ErrInterrupted):
		case why != nil:
			conflicts = conflicts || errors.Is(why, review.ErrConflict)
			waits = waits || review.Waits(why)
			r.add("refused:", c, why)
		case c.Flag == review.FlagOutward:
			r.add("flagged outward_link:", c, errOutward)
		}
	}
	fmt.Printf("applied %s to %s\n", countChanges(len(report.Changes)-len(report.Refused)), changelist.Quote(string(report.Workspace)))
	switch left := countChanges(len(report.Refused)) + " still pending; "; {
	case len(report.Refused) == 0 || !clean:
		return nil
	case ctx.Err() != nil:
		say("interrupted, with " + left + "run it again")
		return context.Cause(ctx)
	case conflicts:
		say(left + "merge by hand what `sable changes diff " + id + " PATH` shows, and discard the rest")
	case waits:
		say(left + "what only waits for another change is applied if you name it alone; see `sable changes ls " + id + "`")
	default:
		say(left + "see `sable changes ls " + id + "`")
	}
	return exitStatus(exitPending)
}

func newChangesDiscard() *cobra.Command {
	var originals bool
	cmd := &cobra.Command{
		Use:   "discard ID...",
		Short: "Drop the pending changes, or with --originals what an undo would need",
		Args:  needsSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			return audited(func(record func(*review.Report) error) (err error) {
				if originals {
					return discardOriginals(args, record)
				}
				// An argument that is no id may be meant as a path, and then the changes that were to be kept would be dropped too.
				for _, sandbox := range args {
					if _, err := review.Resolve(sandbox); err != nil && !errors.Is(err, review.ErrSettled) {
						return err
					}
				}
				for _, sandbox := range args {
					err = errors.Join(err, withChanges(sandbox, func(id string) error { return discard(id, record) }))
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&originals, "originals", false, "drop the originals instead, so that the sandbox's changes can no longer be undone")
	return cmd
}

func discardOriginals(ids []string, record func(*review.Report) error) (err error) {
	all := make([]*review.Steps, len(ids))
	for i, id := range ids {
		if all[i], err = review.FindSteps(id); err != nil {
			return err
		}
	}
	for _, steps := range all {
		err = errors.Join(err, review.DiscardOriginals(steps, record))
	}
	return err
}

func discard(id string, record func(*review.Report) error) error {
	var report *review.Report
	err := review.Discard(id, func(r *review.Report) error {
		report = r
		return record(r)
	})
	if report != nil {
		for _, name := range report.Kept {
			say("kept " + changelist.Quote(string(name)) + ", since an interrupted apply had moved that file half-way")
		}
	}
	return err
}
