package cli

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend/guestbin"
	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/config"
)

// client-go takes about 2 ms to start, so only sable-full links the kubernetes back end. Before a command
// that may need it has read any input or done anything else, sable runs sable-full in its own place.

// callerVariable tells sable-full which release of sable ran it.
const callerVariable = "SABLE_HANDOVER"

// newKubernetes is replaced by MainFull. Until then it gives no back end, which the library refuses.
var newKubernetes = func(*config.Options) sable.Backend { return sable.Backend{} }

// MainFull is Main for sable-full, which supplies the kubernetes back end.
func MainFull(kubernetes func(*config.Options) sable.Backend) int {
	newKubernetes = kubernetes
	return execute(func(*cobra.Command) error {
		if caller := os.Getenv(callerVariable); caller != "" && caller != version.Stamp {
			return fmt.Errorf("%s is from another version of Sable; install all its programs from one build", guestbin.Full())
		}
		return os.Unsetenv(callerVariable)
	})
}

// handOver returns nil if cmd does not need sable-full. Otherwise it returns only an error or an exit status.
func handOver(cmd *cobra.Command) error {
	if !mayNeedKubernetes(cmd) {
		return nil
	}
	const remedy = "install it beside sable, from the same build, with `make build` or `go install ./cmd/...`"
	if os.Getenv(callerVariable) != "" { // or this would never end
		return fmt.Errorf("%s is only a copy of sable; %s", guestbin.Full(), remedy)
	}
	status, err := replaceProcess(guestbin.Full(), append(os.Environ(), callerVariable+"="+version.Stamp))
	if err != nil {
		return fmt.Errorf("this command needs %s: %w; %s", guestbin.Full(), err, remedy)
	}
	return status
}

// mayNeedKubernetes errs toward true, which costs only time.
func mayNeedKubernetes(cmd *cobra.Command) bool {
	flag := func(name string) string {
		if f := cmd.Flags().Lookup(name); f != nil {
			return f.Value.String()
		}
		return ""
	}
	path := cmp.Or(flag("config"), os.Getenv("SABLE_CONFIG"))
	switch {
	case flag("backend") == "kubernetes":
		return true
	case flag("private") == "true" || cmd.Name() == "refresh": // a request or a stored record will name the back end
		return true
	case path == "" || cmd.Flags().Lookup("config") == nil:
		return false
	case readableOnce(path): // looking into it would leave nothing for the command
		return true
	}
	cfg, err := config.Load(path)
	if err != nil {
		return false // the command reports it
	}
	usesAll := cmd.Name() == "serve" || cmd.Name() == "batch"
	for name, t := range cfg.Templates {
		if t.Backend == "kubernetes" && (usesAll || name == cmp.Or(flag("template"), config.Default)) {
			return true
		}
	}
	return false
}

// readableOnce reports whether a path is a pipe, or names an open descriptor as /dev/stdin does.
func readableOnce(path string) bool {
	info, err := os.Stat(path)
	return err == nil && (info.Mode()&(os.ModeNamedPipe|os.ModeDevice) != 0 || strings.HasPrefix(path, "/dev/"))
}
