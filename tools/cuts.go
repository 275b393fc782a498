package tools

import (
	"slices"
	"strings"

	"github.com/sable/sable"
)

// cutNotes are for the cuts in a result that would otherwise leave no mark in
// the text. Output has its mark in place, and the files have their counts.
var cutNotes = map[string]string{
	"results": "Some values were cut or left out, being too large, too many or impossible to format.",
	"error":   "The error was too large to keep whole.",
	"earlier": "A part of the earlier output was left out.",
	"network": "There were too many network decisions to list them all.",
}

// cuts says what the text of a result lacks.
func cuts(r *sable.Result) string {
	var notes []string
	for _, field := range r.Truncated {
		if note := cutNotes[field]; note != "" {
			notes = append(notes, note)
		}
	}
	if slices.ContainsFunc([]string{r.Stdout, r.Stderr}, isRedrawn) {
		notes = append(notes, `Of a line with a carriage return (\r) in it, only the last part is shown, as on a terminal.`)
	}
	return strings.Join(notes, " ")
}

// isRedrawn reports whether lastRedraw would drop some of text, other than the earlier states of a progress bar.
func isRedrawn(text string) bool {
	for line := range strings.Lines(text) {
		line = strings.Trim(line, "\r\n")
		if last := strings.LastIndexByte(line, '\r'); last >= 0 && !strings.Contains(line[last:], "%") {
			return true
		}
	}
	return false
}
