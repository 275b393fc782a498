//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
)

func init() { benchmarks["docker"] = dockerStart }

// dockerStart times the whole `sable run` process, on Docker and on native,
// against Docker's own client with the same flags, on the same daemon.
func dockerStart(b *bench) error {
	image, err := storedImage()
	if err != nil {
		return err
	}
	times, err := medians(30, process(answer, b.sable, "run", "--backend", "docker", "--image", image, "-c", snippet), dockerRun(image, "runc"), b.coldRun())
	if err != nil {
		return err
	}
	b.compare("cold sable run --backend docker", times[0], "docker run", times[1], 1.15)
	b.faster("cold sable run", times[2], "docker run", times[1], 6)
	return nil
}

// storedImage returns an image that the daemon has, so that nothing is pulled.
func storedImage() (string, error) {
	image := os.Getenv("SABLE_TEST_IMAGE")
	if image == "" || exec.Command("docker", "image", "inspect", image).Run() != nil {
		return "", fmt.Errorf("%w: it needs docker, and a daemon that has the image SABLE_TEST_IMAGE; try `rigs/docker make bench`", errMissing)
	}
	return image, nil
}

// sharedImage is storedImage, copied into Sable's own store under the same name.
func (b *bench) sharedImage() (string, error) {
	image, err := storedImage()
	if err != nil {
		return "", err
	}
	if out, err := exec.Command("sh", "-c", `docker save "$1" | "$0" image import - "$1"`, b.sable, image).CombinedOutput(); err != nil {
		return "", fmt.Errorf("importing %s: %w: %s", image, err, out)
	}
	return image, nil
}

// dockerRun runs the snippet under the limits that Sable has by default.
func dockerRun(image, runtime string) func() error {
	return process(answer, "docker", "run", "--runtime", runtime, "--rm", "--interactive", "--network=none", "--read-only", "--user=60900:60900", "--cap-drop=ALL",
		"--security-opt=no-new-privileges", "--log-driver=none", "--memory=512m", "--memory-swap=512m", "--cpus=1", "--pids-limit=512",
		"--ulimit=nofile=1024", "--tmpfs=/tmp:exec,size=256m", "--tmpfs=/workspace:exec,size=256m", "--tmpfs=/home/user:exec,size=256m",
		"--workdir=/workspace", image, "python3", "-c", snippet)
}
