package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/client"
)

func newCp() *cobra.Command {
	return &cobra.Command{
		Use:   "cp (SOURCE ID:PATH | ID:PATH TARGET)",
		Short: "Copy a file or folder into or out of a sandbox on a server",
		Long: `Copy a file or a folder into or out of a sandbox. A relative PATH is in
/workspace, and - is stdin or stdout. A target that is a folder, or ends in /,
gets the source under its own name; FOLDER/. copies only what a folder holds.
Links inside a folder are left out. Each file is replaced only once it is whole.

` + remoteHelp,
		Example: `  sable cp data.csv $id:
  sable cp ./src/. $id:app
  sable cp $id:out/plot.png .`,
		DisableFlagsInUseLine: true,
		RunE: onServer(func(ctx context.Context, server *client.Client, args []string) (err error) {
			if len(args) != 2 {
				return errors.New("cp takes a source and a target; write `sable cp FILE ID:PATH` or `sable cp ID:PATH FILE`")
			}
			from, source := splitSandboxPath(args[0])
			to, target := splitSandboxPath(args[1])
			defer func() { err = about(from+to, err) }()
			skipped := func(path string) { say("left out " + path + ", which is neither a file nor a folder") }
			switch {
			case (from == "") == (to == "") || source == "" || target == "":
				return errors.New("one side must be in a sandbox and the other here; write the first as ID:PATH, and a local name that has a colon as ./NAME")
			case to != "" && source == "-":
				return server.Sandbox(to).Upload(ctx, target, os.Stdin, 0)
			case to != "":
				return server.Sandbox(to).CopyIn(ctx, source, target, skipped)
			case target == "-":
				return server.Sandbox(from).Download(ctx, source, os.Stdout)
			}
			return server.Sandbox(from).CopyOut(ctx, source, target, skipped)
		}),
	}
}

// splitSandboxPath returns no id for a local path.
func splitSandboxPath(text string) (id, path string) {
	id, path, ok := strings.Cut(text, ":")
	if !ok || id == "" || filepath.VolumeName(text) != "" || strings.ContainsAny(id, `/\.`) {
		return "", text
	}
	return id, cmp.Or(path, ".")
}
