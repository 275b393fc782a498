package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/apikeys"
)

func newKey() *cobra.Command {
	return group(&cobra.Command{
		Use:   "key",
		Short: "Manage the server's API keys",
		Long:  "Manage the keys of \"sable serve\". They are stored hashed in SABLE_HOME, and a change\ntakes effect at once on a server that is running.",
	}, newKeyCreate(), newKeyList(), newKeyRevoke())
}

func newKeyCreate() *cobra.Command {
	var tenant string
	var admin bool
	cmd := &cobra.Command{
		Use:     "create --tenant NAME",
		Short:   "Make a key and print it, this once",
		Example: "  export SABLE_API_KEY=$(sable key create --tenant acme)",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("tenant") {
				if !admin {
					return errors.New("a key belongs to a tenant; give --tenant NAME, or --admin")
				}
				tenant = "admin"
			}
			if err := config.CheckName(tenant); err != nil {
				return err
			}
			store, err := apikeys.Open()
			if err != nil {
				return err
			}
			text, key, err := store.Create(tenant, admin)
			if err != nil {
				return err
			}
			if _, err := fmt.Println(text); err != nil {
				return errors.Join(fmt.Errorf("cannot print the key, so none was made: %w", err), store.Revoke(key.ID))
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&tenant, "tenant", "", "the `name` of the tenant that owns what the key makes")
	cmd.Flags().BoolVar(&admin, "admin", false, "the key also reaches every other tenant's sandboxes, records and metrics")
	return cmd
}

func newKeyList() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List keys, oldest first",
		Args:  noArguments,
		RunE: func(*cobra.Command, []string) error {
			store, err := apikeys.Open()
			if err != nil {
				return err
			}
			list, err := store.List()
			if asJSON {
				return errors.Join(printJSON(list), err)
			}
			var rows [][]string
			for _, key := range list {
				rows = append(rows, []string{key.ID, termsafe.Line(key.Tenant, 64), fmt.Sprint(key.Admin), key.Created.Local().Format(time.DateTime)})
			}
			return errors.Join(printTable("ID\tTENANT\tADMIN\tCREATED", rows, false), err)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func newKeyRevoke() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke ID...",
		Short: "Revoke keys, named by ID or given in full",
		RunE: func(_ *cobra.Command, ids []string) error {
			if len(ids) == 0 {
				return errors.New("no key was named; give an ID from `sable key ls`")
			}
			store, err := apikeys.Open()
			if err != nil {
				return err
			}
			for _, id := range ids {
				err = errors.Join(err, store.Revoke(id))
			}
			return err
		},
	}
}
