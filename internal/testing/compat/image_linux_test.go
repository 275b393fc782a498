package compat_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestImagesOfBothFormatsShareAStore(t *testing.T) {
	old := sable{program: released(t, "bin/sable"), home: t.TempDir()}
	today := sable{program: testenv.CLI(), home: old.home}
	registry := imagetest.NewRegistry(t, nil)
	img := imagetest.Image(imagetest.Shell(), imagetest.Tar("0600 0:0 key=secret\n"))
	first, second := registry.Push("first", img), registry.Push("second", img)
	reads := func(s sable, name, want string) {
		t.Helper()
		check(t, s.prints(want, "exec", "--backend=native", "--image="+name, "--", "/bin/sh", "-c", "read word </key; echo \"[$word]\""))
	}
	refuses := func(s sable, want string, args ...string) {
		t.Helper()
		if _, err := s.run(args...); err == nil {
			t.Errorf("%q worked", args)
		} else {
			check(t, contains(err.Error(), want))
		}
	}
	hasLayers := func(want int) {
		t.Helper()
		if layers, _ := os.ReadDir(filepath.Join(old.home, "images/layers")); len(layers) != want {
			t.Errorf("the store has the layers %v, want %d", layers, want)
		}
	}
	old.must(t, "image", "pull", first)
	old.must(t, "image", "pull", second)

	// Until something of format 2 is stored, the release can go on using the store.
	reads(today, first, "[secret]")
	refuses(today, "pull or import it again", "image", "export", first)
	refuses(today, "pull or import it again", "image", "push", first)
	refuses(today, "does not have it", "image", "pull", registry.Host+"/absent")
	reads(old, first, "[secret]")

	today.must(t, "image", "pull", second)
	reads(today, second, "[]")
	today.must(t, "image", "export", second)
	check(t, today.prints(`"format":1`, "image", "ls", "--json"))
	for _, args := range [][]string{{"image", "rm", first}, {"image", "pull", first}, {"exec", "--backend=native", "--image=" + second, "--", "/bin/sh"}} {
		refuses(old, "upgrade Sable", args...)
	}
	reads(today, first, "[secret]")
	hasLayers(4)

	today.must(t, "image", "pull", first)
	reads(today, first, "[]")
	hasLayers(2)
}
