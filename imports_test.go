package sable_test

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/sable/sable/internal/testneed"
)

func TestImportWeight(t *testing.T) {
	for pkg, heavy := range map[string]string{
		".":                 `docker|moby|k8s\.io|sqlite|containerregistry|cobra|modelcontextprotocol|huma`,
		"./native":          `moby/moby|docker/docker/|k8s\.io|sqlite|cobra|modelcontextprotocol|huma`,
		"./cmd/sable-guest": `net/http|crypto/tls|docker|dbus|cobra`,
	} {
		out, err := exec.Command(testneed.Program(t, "go"), "list", "-deps", "-f", "{{.ImportPath}}", pkg).Output()
		if err != nil || len(out) == 0 {
			t.Fatalf("listing %s: %v", pkg, err)
		}
		if found := regexp.MustCompile(`(?m)^.*(` + heavy + `).*$`).Find(out); found != nil {
			t.Errorf("%s imports %s", pkg, found)
		}
	}
}
