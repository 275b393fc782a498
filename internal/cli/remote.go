package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/api/client"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/config"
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
		err = run(ctx, server, args)
		switch {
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
	var options config.Options
	var labels []string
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
		Args: noArguments,
		RunE: onServer(func(ctx context.Context, server *client.Client, _ []string) error {
			setup.Limits, setup.Env = options.Limits.Body(), options.Spec.Env
			setup.User = options.Spec.User
			if options.Given("writable-root") {
				setup.WritableRoot = &options.Spec.WritableRoot
			}
			setup.Labels = map[string]string{}
			for _, label := range labels {
				key, value, _ := strings.Cut(label, "=")
				setup.Labels[key] = value
			}
			sandbox, err := server.Create(ctx, setup)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(sandbox)
			}
			_, err = fmt.Println(sandbox.ID)
			return err
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(config.Text(&setup.Template, "name"), "template", "the server's template (default \"default\", or the key's only one)")
	addFlags(cmd, &options, func(option config.Option) bool {
		return strings.HasPrefix(option.Request, "limits.") || named("env", "user", "writable-root")(option)
	})
	flags.Lookup("user").Usage = "run the code as `USER[:GROUP]`; any but user needs a template with a writable root"
	flags.Lookup("writable-root").Usage = "with =false, turn the template's writable root off"
	flags.StringArrayVar(&setup.AllowHosts, "allow-host", nil, "keep only this `rule` of the template's allow_hosts (default all of them)")
	flags.StringArrayVarP(&labels, "label", "l", nil, "attach a note, as `KEY=VALUE`")
	flags.BoolVar(&asJSON, "json", false, "print the sandbox as JSON instead of its id")
	return cmd
}

func newLs() *cobra.Command {
	var asJSON, quiet bool
	cmd := &cobra.Command{
		Use:   "ls [flags]",
		Short: "List your sandboxes on a server",
		Long:  "List your sandboxes, oldest first. An admin key lists every tenant's.\n\n" + remoteHelp,
		Args:  noArguments,
		RunE: onServer(func(ctx context.Context, server *client.Client, _ []string) error {
			sandboxes, err := server.List(ctx)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(sandboxes)
			}
			var rows [][]string
			for _, sandbox := range sandboxes {
				rows = append(rows, sandboxRow(sandbox))
			}
			return printTable("ID\tTENANT\tTEMPLATE\tBACKEND\tMEMORY\tAGE\tENDS IN\tLABELS", rows, quiet)
		}),
	}
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the ids")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the sandboxes as a JSON array")
	cmd.MarkFlagsMutuallyExclusive("quiet", "json")
	return cmd
}

func sandboxRow(sandbox api.Sandbox) []string {
	ends, labels := "never", []string{}
	if sandbox.ExpiresAt != nil {
		ends = time.Until(*sandbox.ExpiresAt).Round(time.Second).String()
	}
	for _, key := range slices.Sorted(maps.Keys(sandbox.Labels)) {
		labels = append(labels, key+"="+sandbox.Labels[key])
	}
	age := time.Since(sandbox.CreatedAt).Round(time.Second).String()
	row := []string{sandbox.ID, sandbox.Tenant, sandbox.Template, sandbox.Isolation.Backend, string(sandbox.Limits.Memory), age, ends, strings.Join(labels, ",")}
	for i := range row {
		row[i] = termsafe.Line(row[i], 80)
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
