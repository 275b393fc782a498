package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/api/client"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/workspace/policy"
)

func newCp() *cobra.Command {
	var hide []string
	var noHide bool
	var user string
	cmd := &cobra.Command{
		Use:   "cp [flags] (SOURCE ID:PATH | ID:PATH TARGET)",
		Short: "Copy a file or folder into or out of a sandbox on a server",
		Long: `Copy a file or a folder into or out of a sandbox. A relative PATH is in its
working directory, and - is stdin or stdout. A target that is a folder, or ends
in /, gets the source under its own name; FOLDER/. copies only what one holds.
Links stay links, permissions are kept, and each file is replaced only once it
is whole. What a mounted folder would hide, such as .env, is left out and named,
and .npmrc and .git/config go in without their tokens.
A hidden file that git tracks goes in with its committed content. The source that
you name is copied even if it is hidden, and followed if it is a link. Set-id
bits are dropped, and sockets, pipes and devices are left out and named.

A copy out follows no link on the host, replaces no file that has tokens, and
opens nothing that is there to more readers or writers.
An entry that cannot be copied is named too, and makes the exit status 125.

` + remoteHelp,
		Example: `  sable cp data.csv $id:
  sable cp ./src/. $id:app
  sable cp $id:out/plot.png .`,
		RunE: onServer(func(ctx context.Context, server *client.Client, args []string) (err error) {
			if len(args) != 2 {
				return errors.New("cp takes a source and a target; write `sable cp FILE ID:PATH` or `sable cp ID:PATH FILE`")
			}
			from, source := splitSandboxPath(args[0])
			to, target := splitSandboxPath(args[1])
			defer func() { err = about(from+to, err) }()
			if err := mounts.CheckGlobs("--hide", hide); err != nil {
				return err
			}
			options := client.CopyOptions{Hide: hide, Redact: !noHide, Say: say}
			if !noHide {
				options.Hide = append(policy.DefaultHide(), hide...)
			}
			sandbox := server.Sandbox(from + to)
			sandbox.User = user
			switch {
			case (from == "") == (to == "") || source == "" || target == "":
				return errors.New("one side must be in a sandbox and the other here; write the first as ID:PATH, and a local name that has a colon as ./NAME")
			case to != "" && source == "-":
				return sandbox.Upload(ctx, target, os.Stdin, 0)
			case to != "":
				return sandbox.CopyIn(ctx, source, target, options)
			case target == "-":
				stdout, finish := guarded(os.Stdout, os.Stdout)
				defer finish()
				return sandbox.Download(ctx, source, stdout)
			}
			return sandbox.CopyOut(ctx, source, target, options)
		}),
	}
	cmd.Flags().StringArrayVar(&hide, "hide", nil, "leave out a folder's entries that match this `glob`, as credential files are; !GLOB copies them")
	cmd.Flags().BoolVar(&noHide, "no-hide", false, "copy credential files and tokens too")
	cmd.Flags().StringVarP(&user, "user", "u", "", "read or write in the sandbox as `USER[:GROUP]`, if its root is writable")
	return cmd
}

// splitSandboxPath returns no id for a local path.
func splitSandboxPath(text string) (id, path string) {
	id, path, ok := strings.Cut(text, ":")
	if !ok || id == "" || filepath.VolumeName(text) != "" || strings.ContainsAny(id, `/\.`) {
		return "", text
	}
	return id, cmp.Or(path, ".")
}
