package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/auditlog/render"
)

// richDisplays returns the displays that a terminal cannot show.
func richDisplays(result *sable.Result) []sable.Display {
	return slices.DeleteFunc(slices.Clone(result.Results), func(d sable.Display) bool { return !render.IsRich(d) })
}

// announceDisplays prints one line if streaming the output did not show all that the code displayed.
func (o *oneShot) announceDisplays(ctx context.Context, result *sable.Result, stderr *lineEnd) {
	if o.json {
		return
	}
	// What was displayed before a Ctrl-C counts too.
	if note := o.unshown(context.WithoutCancel(ctx), result); note != "" {
		stderr.finish()
		say(note)
	}
}

// unshown says what a call displayed that streaming its output did not show, and
// how to see it. It asks the log what it kept, since the log has limits of its own.
func (o *oneShot) unshown(ctx context.Context, result *sable.Result) string {
	var notes []string
	if displays := richDisplays(result); len(displays) > 0 {
		remote, kept := o.sandbox != "", 0
		save := "`sable audit save " + result.ID + "`"
		if remote {
			save = "`sable audit save --remote " + result.ID + "`"
		}
		var err error
		if !o.options.NoAudit {
			err = loggedResults(ctx, result.ID, remote, func(logged *sable.Result) error {
				if logged.ID == result.ID {
					kept = len(richDisplays(logged))
				}
				return nil
			})
		}
		what, them, files := describeDisplays(displays), "them", "files"
		if len(displays) == 1 {
			them, files = "it", "a file"
		}
		switch {
		case o.options.NoAudit:
			notes = append(notes, fmt.Sprintf("the code displayed %s, and with --no-audit nothing keeps %s; run it with --json, or without --no-audit", what, them))
		case err != nil || kept == 0:
			notes = append(notes, fmt.Sprintf("the code displayed %s, which could not be found in the audit log; run it with --json to get %s", what, them))
		case kept < len(displays):
			notes = append(notes, fmt.Sprintf("the code displayed %s; %s writes the %d that the audit log had room for, and a run with --json gives all", what, save, kept))
		default:
			notes = append(notes, fmt.Sprintf("the code displayed %s; %s writes %s to %s", what, save, them, files))
		}
	}
	if slices.Contains(result.Truncated, "results") {
		notes = append(notes, "some displayed values were cut or left out, being too large, too many or impossible to format")
	}
	// A script prints its own error whole. A cell's is printed from the result.
	if o.sandbox != "" && slices.Contains(result.Truncated, "error") {
		notes = append(notes, "the error was too large for the result to keep whole")
	}
	return strings.Join(notes, "; ")
}

func describeDisplays(displays []sable.Display) string {
	noun := "picture"
	for _, display := range displays {
		if extension, _ := render.FileOf(display); !slices.Contains([]string{"png", "jpg", "gif", "webp", "svg"}, extension) {
			noun = "rich value"
		}
	}
	if len(displays) == 1 {
		return "a " + noun
	}
	return fmt.Sprintf("%d %ss", len(displays), noun)
}
