//go:build !linux

package subids

import "errors"

// RemoveAll fails, since only Linux has subordinate ids.
func RemoveAll(string) error { return errors.ErrUnsupported }
