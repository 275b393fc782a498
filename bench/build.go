//go:build linux

package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func init() { benchmarks["build"] = buildImage }

// tenSteps follows a FROM. Its commands do little, so that the time is the builder's.
const tenSteps = `
ENV APP=/srv/app
WORKDIR $APP
COPY requirements.txt .
RUN mkdir vendor && for name in $(cat requirements.txt); do echo $name > vendor/$name; done
RUN useradd --create-home app
COPY --chown=app src src
RUN cat src/* | sha256sum > checksum
RUN tar -cf src.tar src && rm -r vendor
RUN python3 -c 'print(2 + 2)' > answer
RUN test "$(cat answer)" = 4 && chmod -R go-rwx src
`

// buildImage times the whole `sable image build` process against Docker with BuildKit, with no cache and with all cached.
func buildImage(b *bench) error {
	image, err := b.sharedImage()
	if err != nil {
		return err
	}
	dir := filepath.Join(b.dir, "context")
	files := map[string]string{"Dockerfile": "FROM " + image + tenSteps, "requirements.txt": "one two three\n"}
	for n := range 100 {
		files[fmt.Sprint("src/", n)] = strings.Repeat(rand.Text(), 315)
	}
	err = os.MkdirAll(filepath.Join(dir, "src"), 0o755)
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	if err != nil {
		return err
	}
	build := func(argv ...string) func() error {
		return func() error {
			cmd := exec.Command(argv[0], append(argv[1:], "--tag", "bench-build", dir)...)
			cmd.Env = append(os.Environ(), "DOCKER_BUILDKIT=1")
			if out, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%q: %w: %s", argv, err, out)
			}
			return nil
		}
	}
	docker := cmp.Or(os.Getenv("SABLE_TEST_DOCKER_BUILD"), "docker")
	times, err := medians(5, build(b.sable, "image", "build", "--backend", "native", "--no-cache"), build(docker, "build", "--network=none", "--no-cache"))
	if err != nil {
		return err
	}
	b.compare("a ten-step build", times[0], "docker build", times[1], 1)
	if times, err = medians(20, build(b.sable, "image", "build", "--backend", "native"), build(docker, "build", "--network=none")); err != nil {
		return err
	}
	b.compare("the same build, cached", times[0], "docker build", times[1], 0.5)
	return nil
}
