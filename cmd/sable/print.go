package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/sable/sable/internal/auditlog"
	"github.com/sable/sable/internal/inert"
)

// say prints one line of Sable's own on stderr.
func say(message string) {
	fmt.Fprintln(os.Stderr, "sable:", inert.Line(strings.ReplaceAll(message, "\n", "; "), 4000))
}

// printJSON prints one line in which nothing can act on a terminal.
func printJSON(v any) error {
	text, err := auditlog.Marshal(v)
	if err == nil {
		_, err = os.Stdout.Write(append(text, '\n'))
	}
	return err
}
