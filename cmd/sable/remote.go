package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/client"
	"github.com/sable/sable/internal/inert"
)

const remoteHelp = `The server is the one at SABLE_URL (http://HOST:PORT, https://HOST or
unix:///PATH), and the key is SABLE_API_KEY.`

// onServer makes the RunE of a command that is a server's client.
func onServer(run func(ctx context.Context, server *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		server, err := client.FromEnv()
		if err != nil {
			return err
		}
		ctx := interruptible(cmd.Context())
		switch err = run(ctx, server, args); {
		case errors.Is(err, context.Canceled):
			return context.Cause(ctx)
		case errors.Is(err, syscall.EPIPE):
			return exitStatus(exitBrokenPipe)
		}
		return err
	}
}

// about names a sandbox that the server does not know, since its answer is the same for every id.
func about(id string, err error) error {
	if client.Is(err, api.SandboxNotFound) {
		return fmt.Errorf("there is no sandbox %q; `sable ls` lists yours", id)
	}
	return err
}

func newCreate() *cobra.Command {
	var setup api.Setup
	var env, labels []string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "create [flags]",
		Short: "Create a long-lived sandbox on a server",
		Long: `Create a sandbox that keeps its files and variables, and print its id. The flags
can only narrow the template, which alone sets the back end, image and mounts.

` + remoteHelp,
		Example: `  id=$(sable create --memory 256m)
  sable cp data.csv $id:
  sable run --sandbox $id -c 'rows = open("data.csv").readlines()'
  sable run --sandbox $id -c 'print(len(rows))'
  sable rm $id`,
		DisableFlagsInUseLine: true,
		Args:                  noArguments,
		RunE: onServer(func(ctx context.Context, server *client.Client, _ []string) (err error) {
			if setup.Env, err = parseEnv(env); err != nil {
				return err
			}
			setup.Labels = map[string]string{}
			for _, label := range labels {
				key, value, _ := strings.Cut(label, "=")
				setup.Labels[key] = value
			}
			box, err := server.Create(ctx, setup)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(box)
			}
			_, err = fmt.Println(box.ID)
			return err
		}),
	}
	flags, limits := cmd.Flags(), &setup.Limits
	flags.SortFlags = false
	flags.Var(textValue(&setup.Template, "name"), "template", "the server's template (default \"default\", or the key's only one)")
	flags.VarP(textValue(&limits.Memory, "size"), "memory", "m", "memory, with no swap")
	flags.Var(textValue(&limits.CPUs, "number"), "cpus", "CPUs")
	flags.Var(textValue(&limits.PidsLimit, "count"), "pids-limit", "processes and threads")
	flags.Var(textValue(&limits.Ulimit, "nofile=N"), "ulimit", "open files for each process")
	flags.Var(textValue(&limits.Timeout, "time"), "timeout", "wall time for each call; a bare number is seconds")
	flags.Var(textValue(&limits.CPUTime, "time"), "cpu-time", "CPU time for each call")
	flags.Var(textValue(&limits.Disk, "size"), "disk", "scratch space")
	flags.Var(textValue(&limits.OutputLimit, "size"), "output-limit", "output kept for each stream in a result")
	flags.Var(textValue(&limits.IdleTimeout, "time"), "idle-timeout", "end the sandbox after this long with no request")
	flags.Var(textValue(&limits.Lifetime, "time"), "lifetime", "end the sandbox this long from now")
	flags.StringArrayVarP(&env, "env", "e", nil, "set `KEY=VALUE` for the code; a bare KEY passes this shell's value")
	flags.StringArrayVar(&setup.AllowHosts, "allow-host", nil, "keep only this `rule` of the template's allow_hosts (default all of them)")
	flags.StringArrayVarP(&labels, "label", "l", nil, "attach a note, as `KEY=VALUE`")
	flags.BoolVar(&asJSON, "json", false, "print the sandbox as JSON instead of its id")
	return cmd
}

func newLs() *cobra.Command {
	var asJSON, quiet bool
	cmd := &cobra.Command{
		Use:                   "ls [flags]",
		Short:                 "List your sandboxes on a server",
		Long:                  "List your sandboxes, oldest first. An admin key lists every tenant's.\n\n" + remoteHelp,
		DisableFlagsInUseLine: true,
		Args:                  noArguments,
		RunE: onServer(func(ctx context.Context, server *client.Client, _ []string) error {
			boxes, err := server.List(ctx)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(boxes)
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
			if !quiet {
				fmt.Fprintln(table, "ID\tTENANT\tTEMPLATE\tBACKEND\tMEMORY\tAGE\tENDS IN\tLABELS")
			}
			for _, box := range boxes {
				if quiet {
					fmt.Fprintln(table, box.ID)
				} else {
					fmt.Fprintln(table, strings.Join(sandboxRow(box), "\t"))
				}
			}
			return table.Flush()
		}),
	}
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the ids")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the sandboxes as a JSON array")
	cmd.MarkFlagsMutuallyExclusive("quiet", "json")
	return cmd
}

func sandboxRow(box api.Sandbox) []string {
	ends, labels := "never", []string{}
	if box.ExpiresAt != nil {
		ends = time.Until(*box.ExpiresAt).Round(time.Second).String()
	}
	for _, key := range slices.Sorted(maps.Keys(box.Labels)) {
		labels = append(labels, key+"="+box.Labels[key])
	}
	age := time.Since(box.CreatedAt).Round(time.Second).String()
	row := []string{box.ID, box.Tenant, box.Template, box.Isolation.Backend, string(box.Limits.Memory), age, ends, strings.Join(labels, ",")}
	for i := range row {
		row[i] = inert.Line(row[i], 80)
	}
	return row
}

func newRm() *cobra.Command {
	return &cobra.Command{
		Use:                   "rm ID...",
		Short:                 "Destroy sandboxes on a server",
		Long:                  "Destroy sandboxes, with their files and processes.\n\n" + remoteHelp,
		Example:               "  sable rm $(sable ls -q)",
		DisableFlagsInUseLine: true,
		RunE: onServer(func(ctx context.Context, server *client.Client, ids []string) (err error) {
			if len(ids) == 0 || slices.Contains(ids, "") {
				return errors.New("there is no sandbox to destroy; give its id, which `sable ls` shows")
			}
			for _, id := range ids {
				err = errors.Join(err, about(id, server.Sandbox(id).Destroy(ctx)))
			}
			return err
		}),
	}
}
