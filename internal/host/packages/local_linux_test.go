package packages

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The code has written all that is in work, and hopes to have the installer read what is not.
func TestLocalFilesThatTheInstallerGets(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	t.Setenv("PIP_CONFIG_FILE", os.DevNull)
	t.Setenv("PIP_FIND_LINKS", "")
	write := func(name, text string) {
		must(t, os.MkdirAll(filepath.Dir(dir+name), 0o755))
		must(t, os.WriteFile(dir+name, []byte(text), 0o644))
	}
	for _, name := range []string{"/out/far-1.zip", "/work/.env", "/work/hid/hid-1.zip", "/work/kept/near-1.zip", "/work/w/own-1.zip", "/work/w/notes.zip", "/work/w/key.pem"} {
		write(name, name)
	}
	for link, target := range map[string]string{"w/far-1.zip": "../../out/far-1.zip", "w/env-1.zip": "../.env", "w/hid-1.zip": "../hid/hid-1.zip", "w/near-1.zip": "../kept/near-1.zip", "away": "../out"} {
		must(t, os.Symlink(target, dir+"/work/"+link))
	}
	exposure := Exposure{Writable: []string{dir + "/work"}, Hides: func(path string) bool { return strings.Contains(path, "/hid/") }}
	find := func(line string) (Local, error) {
		write("/work/r.txt", "a\n"+line)
		set, err := Set{}.WithFiles([]string{dir + "/work/r.txt"}, exposure.Writable)
		if err != nil {
			return nil, err
		}
		wants, err := set.Wants()
		must(t, err)
		return FindLocal(Key{Want: wants[0]}, exposure)
	}
	for _, line := range []string{
		"-f ../out", "-f away", "-f file://" + dir + "/out", dir + "/out/far-1.zip", "far @ file://" + dir + "/out/far-1.zip", "w/far-1.zip", "w/env-1.zip", "w/hid-1.zip",
		"--trusted-host file://" + dir + "/out", "https://files.test/afile://" + dir + "/out",
	} {
		if local, _ := find(line); len(local) > 0 {
			t.Errorf("%s offers %+v", line, local)
		}
	}

	local, err := find("-f w")
	must(t, err)
	get := func(name string) string {
		request, _ := http.NewRequest(http.MethodGet, local.servedAt(0)+name, nil)
		reply := local.answer(request)
		if reply.Body == nil {
			return ""
		}
		defer reply.Body.Close()
		data, _ := io.ReadAll(reply.Body)
		return string(data)
	}
	got := []string{get("own-1.zip"), get("near-1.zip"), get("key.pem") + get("notes.zip") + get("far-1.zip") + get("env-1.zip") + get("hid-1.zip") + get("../.env")}
	if !slices.Equal(got, []string{"/work/w/own-1.zip", "/work/kept/near-1.zip", ""}) || strings.Count(get(""), "<a ") != 2 {
		t.Errorf("got %q from %s", got, get(""))
	}
	must(t, os.Remove(dir+"/work/w/own-1.zip"))
	must(t, os.Symlink("../.env", dir+"/work/w/own-1.zip"))
	if text := get("own-1.zip"); text != "" {
		t.Errorf("a file that became a link gave %q", text)
	}

	var plain, configured Key
	t.Setenv("PIP_FIND_LINKS", dir+"/out")
	local, err = FindLocal(configured, exposure)
	must(t, err)
	local.AddTo(&configured)
	if configured.ID("") == plain.ID("") {
		t.Error("a layer from a folder would be given to those who have not named it")
	}
}
