package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"golang.org/x/term"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/auditlog"
)

// say prints one line of Sable's own on stderr.
func say(message string) {
	fmt.Fprintln(os.Stderr, "sable:", termsafe.Line(strings.ReplaceAll(message, "\n", "; "), 4000))
}

// sayError is say for an error, with its options spelled as flags.
func sayError(err error) {
	text := message(err)
	if failed, ok := errors.AsType[*sable.StepError](err); ok && failed.Output != "" {
		// Sable's own messages are one line each, so what a build's step printed goes before.
		fmt.Fprintf(os.Stderr, "sable: the end of its output:\n  | %s\n", strings.ReplaceAll(failed.Output, "\n", "\n  | "))
		brief := *failed
		brief.Output = ""
		text = strings.Replace(text, message(failed), message(&brief), 1)
	}
	say(text)
}

// message is an error's text, with its options named as flags.
func message(err error) string { return errdefs.Spelling(config.Flag).Message(err) }

// printTable prints rows beneath a header. If quiet, it prints only the first column, which holds the IDs.
func printTable(header string, rows [][]string, quiet bool) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if !quiet {
		fmt.Fprintln(table, header)
	}
	for _, row := range rows {
		if quiet {
			row = row[:1]
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// printLine takes what a call returned, and prints its value unless it failed.
func printLine(value any, err error) error {
	if err == nil {
		_, err = fmt.Println(value)
	}
	return err
}

// printJSON prints one line in which nothing can act on a terminal.
func printJSON(v any) error {
	text, err := auditlog.Marshal(v)
	if err == nil {
		_, err = os.Stdout.Write(append(text, '\n'))
	}
	return err
}

// guarded takes w, which leads to f, and returns the writer for a sandbox's bytes and what to call after
// the last. On a terminal, only colours and progress bars can act. A pipe or a file gets every byte.
func guarded(w io.Writer, f *os.File) (_ io.Writer, finish func()) {
	if !term.IsTerminal(int(f.Fd())) {
		return w, func() {}
	}
	t := termsafe.NewTerminal(w)
	return t, func() { _ = t.Finish() } // a terminal that has gone needs no tidying
}
