//go:build !linux

package image

import "errors"

func makeFIFO(string) error { return errors.ErrUnsupported }

func makeWhiteout(string) error { return errors.ErrUnsupported }
