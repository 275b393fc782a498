package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/changelist"
	"github.com/sable/sable/internal/host/changeview"
	"github.com/sable/sable/internal/host/review"
)

func newChangesList() *cobra.Command {
	var asJSON, quiet, undoable bool
	cmd := &cobra.Command{
		Use:   "ls [ID]",
		Short: "List what is pending and what can be undone, or the changes of one sandbox or call",
		Long: `List the sandboxes that have pending changes, and those whose changes can be undone.
With an ID, list the changes. --json and -q give only what is pending, or with
--undoable only what can be undone.`,
		RunE: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) > 1 || quiet && (asJSON || len(args) > 0):
				return errors.New("ls takes one ID or none, and -q only on its own; see `sable changes ls --help`")
			case len(args) == 0:
				return listAll(asJSON, quiet, undoable)
			}
			return listOne(args[0], asJSON, undoable)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the ids")
	cmd.Flags().BoolVar(&undoable, "undoable", false, "list only what can be undone")
	return cmd
}

func listAll(asJSON, quiet, undoable bool) error {
	if !undoable && (asJSON || quiet) {
		return listSets(asJSON, quiet)
	}
	listed, err := changelist.Undoables()
	switch {
	case asJSON:
		return errors.Join(err, printJSON(listed))
	case undoable:
		return errors.Join(err, printUndoable(listed, quiet))
	}
	err = errors.Join(listSets(false, false), err)
	if len(listed) > 0 {
		fmt.Println()
		err = errors.Join(err, printUndoable(listed, false))
	}
	return err
}

func listOne(id string, asJSON, undoable bool) error {
	steps, err := review.FindSteps(id)
	switch {
	case undoable && err != nil:
		return err
	case undoable:
		return listSteps(steps, asJSON)
	case errors.Is(err, review.ErrNothingKept):
		return listChanges(id, asJSON)
	case err != nil:
		if _, pending := review.Resolve(id); pending == nil {
			return listChanges(id, asJSON)
		}
		return err
	}
	_, none := review.Resolve(id)
	switch {
	case none == nil && asJSON:
		return listChanges(id, true)
	case asJSON:
		return printJSON([]changelist.Change{})
	case none == nil:
		if err := listChanges(id, false); err != nil {
			return err
		}
		fmt.Println()
	}
	return listSteps(steps, false)
}

func listSets(asJSON, quiet bool) error {
	sets, failed := changelist.Sets()
	if asJSON {
		return errors.Join(failed, printJSON(sets))
	}
	var rows [][]string
	for _, s := range sets {
		rows = append(rows, []string{s.ID, s.CreatedAt.Format("2006-01-02 15:04:05Z"), s.State, strconv.Itoa(s.Changes), changelist.Quote(s.Workspace)})
	}
	return errors.Join(failed, printTable("ID\tCREATED\tSTATE\tCHANGES\tWORKSPACE", rows, quiet))
}

func listChanges(sandbox string, asJSON bool) error {
	listed := []changelist.Change{}
	var files []sable.FileChange
	var rows [][]string
	err := withChanges(sandbox, func(id string) error {
		set, err := review.Open(id)
		if err != nil {
			return err
		}
		defer set.Close()
		if listed, err = changelist.Changes(set); err != nil {
			return err
		}
		gitsOwn := map[review.Name]int{}
		for i, c := range set.Changes {
			file := listed[i]
			if file.GitDir != "" {
				gitsOwn[file.GitDir]++
				continue
			}
			if !c.Latest().Mode.IsDir() {
				files = append(files, sable.FileChange{Path: file.Path, Change: file.Change})
			}
			mode, size, flags := "-", "-", strings.Fields(c.Flag)
			if file.Mode != "" {
				mode = file.Mode
				if c.Old != nil && c.Old.Mode != c.New.Mode && c.Old.Mode.Type() == c.New.Mode.Type() {
					mode = changelist.Octal(c.Old.Mode) + ">" + mode
				}
			}
			if c.New != nil && c.New.Mode.IsRegular() {
				size = strconv.FormatInt(file.Size, 10)
			}
			if file.Host != changelist.HostState(review.Pending) {
				flags = append(flags, file.Host)
			}
			if file.Missing {
				flags = append(flags, "missing")
			}
			if len(flags) == 0 {
				flags = []string{"-"}
			}
			rows = append(rows, []string{file.Change, mode, size, strings.Join(flags, ","), showPath(c)})
		}
		for _, dir := range slices.Sorted(maps.Keys(gitsOwn)) {
			rows = append(rows, []string{"modified", "-", "-", "-", fmt.Sprintf("%s (%d of git's own entries)", changelist.Quote(string(dir)+"/"), gitsOwn[dir])})
		}
		if slices.ContainsFunc(set.Changes, func(c *review.Change) bool { return c.Flag == review.FlagUnread }) {
			say("what is flagged unread can only be taken by hand, from " + set.ViewPath())
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(listed)
	case rows == nil:
		return nil
	}
	if err := printTable("CHANGE\tMODE\tSIZE\tFLAGS\tPATH", rows, false); err != nil {
		return err
	}
	// A deletion is easily missed in a long table, so a summary follows it.
	const maxLines = 30
	if len(files) > maxLines {
		for _, line := range changeview.Lines(&sable.Result{Files: files}, maxLines) {
			say(line)
		}
	}
	return nil
}

func showPath(c *review.Change) string {
	switch e := c.Latest(); {
	case e.Mode.IsDir():
		return changelist.Quote(string(c.Path) + "/")
	case e.Mode&fs.ModeSymlink != 0:
		return changelist.Quote(string(c.Path)) + " -> " + changelist.Quote(string(e.Link))
	}
	return changelist.Quote(string(c.Path))
}

// showPathOnly leaves out a link's target.
func showPathOnly(c *review.Change) string {
	if c.Latest().Mode.IsDir() {
		return showPath(c)
	}
	return changelist.Quote(string(c.Path))
}

func describeChange(c *review.Change) string {
	if c.New == nil || c.New.Mode&fs.ModeSymlink != 0 || c.Old != nil && c.Old.Mode == c.New.Mode {
		return c.Kind() + " " + showPath(c)
	}
	return c.Kind() + " " + showPath(c) + " (mode " + changelist.Octal(c.New.Mode) + ")"
}
