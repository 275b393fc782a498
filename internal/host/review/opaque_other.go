//go:build !linux

package review

import (
	"errors"
	"os"
)

func markOpaque(*os.Root) error { return errors.ErrUnsupported }
func isOpaque(*os.Root) bool    { return false }
