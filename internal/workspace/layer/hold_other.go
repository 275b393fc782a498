//go:build !unix

package layer

import "os"

func hold(*os.Root) (*os.File, error) { return nil, nil }

// InUse is false where no gate runs.
func InUse(*os.Root) bool { return false }
