package cli

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/changelist"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/undo"
)

// addKeepingFlags is for a command that writes to host folders. The function that it returns gives the command's changes an id.
func addKeepingFlags(cmd *cobra.Command) func() review.Keeping {
	var k review.Keeping
	cmd.Flags().BoolVar(&k.Off, "no-undo", false, "keep no originals of what this replaces or deletes")
	cmd.Flags().Var(config.Size(&k.Size), "undo-size", "the `size` in which originals are kept; the oldest go first (default 10g, or the last sandbox's if that is more)")
	return func() review.Keeping {
		var id [8]byte
		_, _ = rand.Read(id[:]) // never fails
		k.Calls = []string{hex.EncodeToString(id[:])}
		return k
	}
}

func newChangesUndo() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo ID [PATH...]",
		Short: "Put back what a sandbox or a call changed in host folders",
		Long: `Put back all that a sandbox or one call changed in host folders, or what is at and
beneath the paths. A file that has changed since is refused, and the exit status
is then 1. The undo gets an id with which it can itself be undone. After an
interruption, run it again.`,
		Example: "  sable changes undo 3f9a\n  sable changes undo 3f9a src README.md",
		Args:    needsSandbox,
	}
	keeping := addKeepingFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := interruptible(cmd.Context())
		steps, err := review.FindSteps(args[0])
		if err != nil {
			return err
		}
		var report *review.UndoReport
		err = audited(func(record func(*review.Report) error) (err error) {
			report, err = review.Undo(keeping().Context(ctx), steps, args[1:], record)
			return err
		})
		if report == nil {
			return err
		}
		return errors.Join(tellUndone(ctx, steps, report), err)
	}
	return cmd
}

// tellUndone returns the exit status.
func tellUndone(ctx context.Context, steps *review.Steps, report *review.UndoReport) error {
	if report.Resumed {
		say("finished an interrupted undo first")
	}
	var r remarks
	var done []*review.Change
	for _, c := range report.Changes {
		why := report.Refused[c]
		if moved, ok := errors.AsType[*review.MovedError](why); ok {
			why = fmt.Errorf("it was moved from %s, which is not put back", changelist.Quote(string(moved.From)))
		}
		if why == nil {
			done = append(done, c)
		} else if !errors.Is(why, review.ErrInterrupted) {
			r.note("refused: "+showPathOnly(c), c, message(why))
		}
	}
	for _, name := range report.Kept {
		say("kept " + changelist.Quote(string(name)) + ", since that file could be moved only half-way")
	}
	line := "undid " + countChanges(len(review.FoldGit(done))) + " in " + changelist.Quote(string(report.Workspace))
	switch {
	case len(report.Changes) == 0:
		fmt.Println("nothing is left to undo")
	case report.ID == "":
		fmt.Println(line)
	default:
		fmt.Printf("%s; `sable changes undo %s` takes that back\n", line, report.ID)
	}
	tellGaps(steps)
	switch {
	case len(report.Refused) == 0:
		return nil
	case ctx.Err() != nil:
		say("interrupted; run it again")
		return context.Cause(ctx)
	}
	say(countChanges(len(report.Refused)) + " not undone; undo later calls first, or merge by hand; `sable changes ls " + steps.ID + "` lists the calls")
	return exitStatus(exitPending)
}

// tellGaps says what the steps lack, or hold besides what was asked for.
func tellGaps(steps *review.Steps) {
	if steps.Evicted && (steps.Call == "" || steps.Chosen[0] == steps.Steps[0]) {
		say("the earliest changes of " + steps.ID + " can no longer be undone, since their originals have gone for their age or for room")
	}
	if slices.ContainsFunc(steps.Chosen, func(step undo.Step) bool { return step.Open }) {
		say("the sandbox is still making changes, which can be undone once its next call starts or ends, or the sandbox does")
	}
	if len(steps.Beside) > 0 {
		say("this includes what other calls did at the same time: " + strings.Join(steps.Beside, ", "))
	}
}

// announceUndo tells a person at a terminal how to get back the files that a call deleted or overwrote.
func announceUndo(id string, result *sable.Result, stderr *lineEnd) {
	destroyed := func(f sable.FileChange) bool { return f.Change != "created" && f.Flag == "" }
	if result == nil || !slices.ContainsFunc(result.Files, destroyed) || !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
	if kept, err := undo.Of(id); err == nil && kept.HasOriginals() {
		stderr.finish()
		say("files were deleted or overwritten; `sable changes undo " + id + "` puts them back")
	}
}
