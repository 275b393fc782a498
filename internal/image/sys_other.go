//go:build !linux

package image

import (
	"os"

	"github.com/sable/sable/internal/fault"
)

func checkSystem() error {
	return fault.Unsupportedf("the image store serves only back ends on Linux; here, use `docker pull` and --backend docker")
}

func flock(*os.File, lockMode) error { return checkSystem() }

func flushFileSystem(string) error { return checkSystem() }
