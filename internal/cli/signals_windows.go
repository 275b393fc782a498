package cli

import "os"

func ignoreJobSignals() {}

// notifyResize never fires, since Windows has no signal for it.
func notifyResize() <-chan os.Signal { return nil }
