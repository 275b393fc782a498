//go:build !linux

package review

import "os"

func isOpaque(*os.Root) bool { return false }
