//go:build linux

package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func init() { benchmarks["root"], benchmarks["debs"] = rootStart, installDebs }

// rootStart times the whole `sable run --user root` process, on the host image and on a large one.
func rootStart(b *bench) error {
	image, err := b.sharedImage()
	if err != nil {
		return err
	}
	run := func(image, user string) func() error {
		return process(answer, b.sable, "run", "--backend", "native", "--image", image, "--user", user, "-c", snippet)
	}
	times, err := medians(60, run(image, "root"), run(image, "user"), run("host", "root"), run("host", "user"))
	if err != nil {
		return err
	}
	b.compare("cold sable run --user root, on an image", times[0], "without", times[1], 1.3)
	b.compare("cold sable run --user root, on the host image", times[2], "without", times[3], 1.3)
	if times, err = medians(20, run(image, "root"), process(answer, append(dockerAsRoot(), image, "python3", "-c", snippet)...)); err != nil {
		return err
	}
	b.compare("cold sable run --user root, on an image", times[0], "docker run", times[1], 0.25)
	return nil
}

// dockerAsRoot starts a command line for a container with a writable root, under the limits that Sable has by default.
func dockerAsRoot() []string {
	return []string{"docker", "run", "--rm", "--network=none", "--log-driver=none", "--memory=512m", "--memory-swap=512m", "--cpus=1", "--pids-limit=512"}
}

func installDebs(b *bench) error {
	image, err := b.sharedImage()
	if err = errors.Join(err, need("dpkg-deb")); err != nil {
		return err
	}
	debs := filepath.Join(b.dir, "debs")
	for n := range 50 {
		if err := makeDeb(filepath.Join(b.dir, "package"), debs, fmt.Sprint("bench", n)); err != nil {
			return err
		}
	}
	install := []string{"sh", "-c", "dpkg -i /debs/*.deb >/dev/null && ls /var/lib/bench | wc -l"}
	times, err := medians(5,
		process("50\n", append([]string{b.sable, "exec", "--backend", "native", "--image", image, "--user", "root", "--timeout", "10m", "-v", debs + ":/debs", "--"}, install...)...),
		process("50\n", append(append(dockerAsRoot(), "-v", debs+":/debs:ro", image), install...)...))
	if err != nil {
		return err
	}
	b.compare("installing 50 .deb files", times[0], "docker run", times[1], 1.2)
	return nil
}

// makeDeb puts in the folder out a package that has 100 files of 8 KB and a script, by way of the folder work.
func makeDeb(work, out, name string) (err error) {
	files := map[string]string{
		"DEBIAN/control":  "Package: " + name + "\nVersion: 1\nArchitecture: all\nMaintainer: Sable\nDescription: a benchmark\n",
		"DEBIAN/postinst": "#!/bin/sh\nmkdir -p /var/lib/bench && touch /var/lib/bench/" + name + "\n",
	}
	for n := range 100 {
		files[fmt.Sprintf("usr/share/%s/%d/%d", name, n%10, n)] = strings.Repeat(rand.Text(), 315)
	}
	for path, content := range files {
		path = filepath.Join(work, path)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755))
	}
	if err = errors.Join(err, os.MkdirAll(out, 0o755)); err != nil {
		return err
	}
	if text, err := exec.Command("dpkg-deb", "--root-owner-group", "--build", work, out).CombinedOutput(); err != nil {
		return fmt.Errorf("dpkg-deb: %w: %s", err, text)
	}
	return os.RemoveAll(work)
}
