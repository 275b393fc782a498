//go:build linux

package main

import (
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/sable/sable/internal/host/packages/indextest"
)

func init() { benchmarks["packages"] = cachedPackages }

// systemPackages is where Debian, and so the image of the rigs too, has them.
const systemPackages = "/usr/lib/python3/dist-packages"

// cachedPackages times runs that import a package from a package layer, against runs that
// import it from the image. The index serves the image's own files, so both load the same code.
func cachedPackages(b *bench) error {
	var index indextest.Index
	names := []string{"six", "pandas"} // with the first, nearly all that is measured is the start
	for _, name := range names {
		files, err := sourcesOf(name)
		if err != nil {
			return fmt.Errorf("%w: it needs Debian's python3-pandas (%w)", errMissing, err)
		}
		index.Wheel(name, "1.0", files)
	}
	server := httptest.NewServer(&index)
	defer server.Close()
	for name, value := range indextest.Env(server.URL, "") {
		if old, was := os.LookupEnv(name); was {
			defer os.Setenv(name, old)
		} else {
			defer os.Unsetenv(name)
		}
		os.Setenv(name, value)
	}

	image, noDocker := storedImage()
	for _, target := range []struct {
		backend, image string
		rounds         int
		missing        error
	}{{"native", "host", 50, nil}, {"gvisor", "host", 15, need("runsc")}, {"docker", image, 15, noDocker}} {
		if target.missing != nil {
			fmt.Fprintf(os.Stderr, "packages on %s: %v\n", target.backend, target.missing)
			continue
		}
		for _, name := range names {
			code := fmt.Sprintf("import %s as m; print(m.__file__.split('/')[1])", name)
			run := func(top string, flags ...string) func() error {
				return process(top+"\n", append([]string{b.sable, "run", "--backend", target.backend, "--image", target.image, "-c", code}, flags...)...)
			}
			times, err := medians(target.rounds, run("python_modules", "--pip", name), run("usr")) // the first round installs, and is not counted
			if err != nil {
				return err
			}
			b.compare(fmt.Sprintf("cached --pip %s on %s", name, target.backend), times[0], "in the image", times[1], 1.2)
		}
	}
	return nil
}

// sourcesOf returns the files of one of the system's modules or packages.
func sourcesOf(name string) (map[string]string, error) {
	top, files := filepath.Join(systemPackages, name), map[string]string{}
	if _, err := os.Stat(top); err != nil {
		top += ".py"
	}
	return files, filepath.WalkDir(top, func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.Name() == "__pycache__" || entry.Name() == "tests":
			err = fs.SkipDir
		case entry.Type().IsRegular():
			var data []byte
			data, err = os.ReadFile(file)
			files[strings.TrimPrefix(file, systemPackages+"/")] = string(data)
		}
		return err
	})
}
