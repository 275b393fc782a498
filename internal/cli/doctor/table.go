package doctor

import (
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"
)

// Print writes each back end's state, a table of guard against back end, and notes on what did not simply hold.
func Print(w io.Writer, reports []Report) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	var working []Report
	for _, r := range withRoots(reports) {
		if r.Works {
			working = append(working, r)
			fmt.Fprintf(table, "%s\tworks: %s isolation, image %s\n", r.Backend, r.Level, r.Image)
		} else {
			fmt.Fprintf(table, "%s\tdoes not work: %s\n", r.Backend, r.Problem)
		}
	}
	if len(working) == 0 {
		return table.Flush()
	}
	fmt.Fprint(table, "\nGuard")
	for _, r := range working {
		fmt.Fprint(table, "\t", r.Backend)
	}
	notes := "\n"
	for i, guard := range guards {
		fmt.Fprint(table, "\n", guard.name)
		for _, r := range working {
			g := r.Guards[i]
			cell := map[State]string{Weakened: "by " + g.HeldBy, Fails: "FAILS"}[g.State]
			fmt.Fprint(table, "\t", cmp.Or(cell, string(g.State)))
			if g.Detail != "" {
				notes += fmt.Sprintf("\n%s, %s: %s", r.Backend, g.Name, g.Detail)
			}
		}
	}
	for _, r := range working {
		for _, g := range r.Guards[len(guards):] {
			notes += fmt.Sprintf("\n%s, %s: %s", r.Backend, g.Name, g.Detail)
		}
	}
	if notes != "\n" {
		notes += "\n"
	}
	fmt.Fprint(table, notes)
	return table.Flush()
}
