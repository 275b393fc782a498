package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/auditbody"
	"github.com/sable/sable/internal/review"
)

func newChangesList() *cobra.Command {
	var asJSON, quiet bool
	cmd := &cobra.Command{
		Use:   "ls [ID]",
		Short: "List the sandboxes that have pending changes, or the changes of one",
		RunE: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) > 1 || quiet && (asJSON || len(args) > 0):
				return errors.New("ls takes one ID or none, and -q only on its own; see `sable changes ls --help`")
			case len(args) == 0:
				return listSets(asJSON, quiet)
			}
			return listChanges(args[0], asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the ids")
	return cmd
}

type listedSet struct {
	ID        string    `json:"id"`
	Sandboxes []string  `json:"sandboxes"`
	Workspace string    `json:"workspace"`
	CreatedAt time.Time `json:"created_at"`
	State     string    `json:"state"`
	Changes   int       `json:"changes"`
}

func listSets(asJSON, quiet bool) error {
	ids, failed := review.IDs()
	sets := []listedSet{}
	for _, id := range ids {
		set, err := review.Open(id)
		if err != nil {
			if !errors.Is(err, review.ErrSettled) {
				failed = errors.Join(failed, err)
			}
			continue
		}
		set.Close()
		state := "pending"
		if set.Running {
			state = "running"
		} else if set.Applying {
			state = "interrupted"
		}
		sets = append(sets, listedSet{id, set.Sandboxes, string(set.Workspace), set.Created, state, len(set.Changes)})
	}
	slices.SortFunc(sets, func(a, b listedSet) int { return a.CreatedAt.Compare(b.CreatedAt) })
	if asJSON {
		return errors.Join(failed, printJSON(sets))
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if !quiet {
		fmt.Fprintln(table, "ID\tCREATED\tSTATE\tCHANGES\tWORKSPACE")
	}
	for _, s := range sets {
		if quiet {
			fmt.Fprintln(table, s.ID)
		} else {
			fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\n", s.ID, s.CreatedAt.Format("2006-01-02 15:04:05Z"), s.State, s.Changes, showName(s.Workspace))
		}
	}
	return errors.Join(failed, table.Flush())
}

type listedChange struct {
	auditbody.ReviewedFile
	Host string `json:"host"`
}

var hostStates = map[review.State]string{review.Pending: "unchanged", review.Present: "same", review.Conflict: "conflict"}

func listChanges(sandbox string, asJSON bool) error {
	listed := []listedChange{}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	err := withChanges(sandbox, func(id string) error {
		set, err := review.Open(id)
		if err != nil {
			return err
		}
		defer set.Close()
		states, err := set.States()
		if err != nil {
			return err
		}
		fmt.Fprintln(table, "CHANGE\tMODE\tSIZE\tFLAGS\tPATH")
		for i, c := range set.Changes {
			file := reviewedFile(c)
			listed = append(listed, listedChange{file, hostStates[states[i]]})
			mode, size, flags := "-", "-", strings.Fields(c.Flag)
			if file.Mode != "" {
				if mode = file.Mode; c.Old != nil && c.Old.Mode != c.New.Mode && c.Old.Mode.Type() == c.New.Mode.Type() {
					mode = octal(c.Old.Mode) + ">" + mode
				}
			}
			if c.New != nil && c.New.Mode.IsRegular() {
				size = strconv.FormatInt(file.Size, 10)
			}
			if states[i] != review.Pending {
				flags = append(flags, hostStates[states[i]])
			}
			if len(flags) == 0 {
				flags = []string{"-"}
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", file.Change, mode, size, strings.Join(flags, ","), showPath(c))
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
	}
	return table.Flush()
}

// showName quotes a name unless it can only be read as itself.
func showName(name string) string {
	if quoted := strconv.Quote(name); quoted[1:len(quoted)-1] != name || strings.Contains(name, " ") {
		return quoted
	}
	return name
}

func showPath(c *review.Change) string {
	switch e := c.Latest(); {
	case e.Mode.IsDir():
		return showName(string(c.Path) + "/")
	case e.Mode&fs.ModeSymlink != 0:
		return showName(string(c.Path)) + " -> " + showName(string(e.Link))
	}
	return showName(string(c.Path))
}

func describeChange(c *review.Change) string {
	if c.New == nil || c.New.Mode&fs.ModeSymlink != 0 || c.Old != nil && c.Old.Mode == c.New.Mode {
		return c.Kind() + " " + showPath(c)
	}
	return c.Kind() + " " + showPath(c) + " (mode " + octal(c.New.Mode) + ")"
}

func octal(mode fs.FileMode) string {
	bits := uint32(mode.Perm())
	if mode&fs.ModeSticky != 0 {
		bits |= 0o1000
	}
	return fmt.Sprintf("%04o", bits)
}
