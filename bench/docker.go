//go:build linux

package main

import (
	"fmt"
	"os"
)

func init() { benchmarks["docker"] = dockerStart }

// dockerStart times the whole `sable run` process against Docker's own client
// with the same flags, on the same daemon.
func dockerStart(b *bench) error {
	image := os.Getenv("SABLE_TEST_IMAGE")
	if image == "" {
		return fmt.Errorf("%w: it needs a daemon with the image SABLE_TEST_IMAGE; try `rigs/docker make bench`", errMissing)
	}
	if err := need("docker"); err != nil {
		return err
	}
	times, err := medians(30,
		process(answer, b.sable, "run", "--backend", "docker", "--image", image, "-c", snippet),
		process(answer, "docker", "run", "--rm", "--interactive", "--network=none", "--read-only", "--user=60900:60900", "--cap-drop=ALL",
			"--security-opt=no-new-privileges", "--log-driver=none", "--memory=512m", "--memory-swap=512m", "--cpus=1", "--pids-limit=128",
			"--ulimit=nofile=1024", "--tmpfs=/tmp:exec,size=256m", "--tmpfs=/workspace:exec,size=256m", "--tmpfs=/home/user:exec,size=256m",
			"--workdir=/workspace", image, "python3", "-c", snippet))
	if err != nil {
		return err
	}
	b.compare("cold sable run --backend docker", times[0], "docker run", times[1], 1.15)
	return nil
}
