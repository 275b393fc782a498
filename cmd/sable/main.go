// Command sable runs untrusted code in throwaway sandboxes.
package main

import (
	"os"

	"github.com/sable/sable/internal/cli"
)

func main() { os.Exit(cli.Main()) }
