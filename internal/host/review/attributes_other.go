//go:build !linux

package review

import (
	"io/fs"
	"os"
)

func keepAttributes(*os.File, *os.Root, string, fs.FileInfo) error { return nil }
