package setup

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAnImagesVarNeverLeadsAwayFromScratch(t *testing.T) {
	for layout, want := range map[string]string{
		"mkdir -p var/tmp var/lib run; ln -s ../run var/run": "/var",
		"mkdir -p var/lib var/run; ln -s /root var/tmp":      "/var/lib /var/run>/run",
		"ln -s /var var; ln -s /var/run run":                 "/var/run>/run",
		"mkdir usr":                                          "/usr /var/run>/run",
	} {
		lay := exec.Command("sh", "-ec", layout)
		lay.Dir = t.TempDir()
		if err := lay.Run(); err != nil {
			t.Fatal(err)
		}
		entries, err := ImageAt(lay.Dir)
		var got []string
		for _, e := range entries {
			got = append(got, strings.TrimSuffix(string(e.Path+">"+e.Link), ">"))
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s: got %q and %v, want %s", layout, got, err, want)
		}
	}
}
