package cli

import (
	"errors"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/backend/launcher/apparmor"
)

func newAppArmor() *cobra.Command {
	return &cobra.Command{
		Use:   "apparmor",
		Short: "Print the command that lets this install make namespaces on Ubuntu 24.04",
		Long: `Ubuntu 24.04 and later let a program make user namespaces only if an AppArmor profile
allows it. This prints a shell command that installs such a profile for the path of this
sable. It changes nothing itself: run what it prints, as in "sable apparmor | sudo sh".

Whoever can replace the file at that path can make user namespaces too.`,
		Args: noArguments,
		RunE: func(*cobra.Command, []string) error {
			if runtime.GOOS != "linux" {
				return errors.New("AppArmor is only on Linux; nothing is needed here")
			}
			return printLine(apparmor.InstallCommand())
		},
	}
}
