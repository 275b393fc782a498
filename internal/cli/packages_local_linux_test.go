package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sable/sable/internal/host/packages/indextest"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestLocalWheels(t *testing.T) {
	testenv.Slow(t)
	s, dir := newTestIndex(t, nil), t.TempDir()
	write := func(name string, data []byte) string {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return name
	}
	wheel := func(folder, name, source string, requires ...string) string {
		file, data := indextest.WheelFile(name, "1.0+local", map[string]string{name + ".py": source}, requires...)
		return write(folder+"/"+file, data)
	}

	// The folder adds to the index, and a wheel that is built again is installed again.
	t.Setenv("PIP_FIND_LINKS", dir+"/wheels "+dir+"/missing")
	run := []string{"run", "--pip", "own", "-c", "import own, tiny; print(own.n, tiny.version)"}
	wheel("wheels", "own", "n = 1", "tiny")
	s.wants(0, "^1 1\n$", "installed layer", run...)
	s.wants(0, "^1 1\n$", "^$", run...)
	wheel("wheels", "own", "n = 22", "tiny")
	s.wants(0, "^22 1\n$", "installed layer", run...)
	if n := len(s.layers()); n != 1 {
		t.Errorf("%d layers, where the second was to replace the first", n)
	}

	t.Setenv("PIP_FIND_LINKS", "")
	wheel("my wheels", "near", "n = 3")
	wheel("dist", "named", "n = 4")
	file := write("requirements.txt", []byte("--no-index\r-f my wheels\rnear\r./dist/named-1.0+local-py3-none-any.whl ; python_version > '3'\r"))
	s.wants(0, "^3 4 5\n$", "installed layer", "run", "--requirements", file, "--pip", wheel("else", "given", "n = 5"),
		"-c", "import near, named, given; print(near.n, named.n, given.n)")
	s.wants(125, "^$", "hidden from the sandbox", "run", "--workspace", dir, "--hide", "dist", "--requirements", file, "-c", "")
}
