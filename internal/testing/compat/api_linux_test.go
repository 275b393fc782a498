package compat_test

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

const module = "github.com/sable/sable"

// goBreaks lists what would stop a program written for the release from compiling against the module in dir.
func goBreaks(t *testing.T, dir string) string {
	cmd := exec.Command(released(t, "bin/apidiff"), "-m", "-incompatible", released(t, "go-api"), module)
	cmd.Dir = dir
	breaks, err := output(cmd)
	check(t, err)
	return breaks
}

func TestTheGoAPIHasOnlyGrown(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	if breaks := goBreaks(t, "../../.."); breaks != "" {
		t.Errorf("these changes break programs that were written for the release:\n%s", breaks)
	}
}

func TestABreakOfTheGoAPIIsFound(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	dir := t.TempDir()
	write(t, filepath.Join(dir, "go.mod"), "module "+module+"\n")
	write(t, filepath.Join(dir, "sable.go"), "package sable\ntype PoolOptions struct{ Size string }\n")
	check(t, contains(goBreaks(t, dir),
		"PoolOptions.Size: changed from int to string", "PoolOptions.Preload: removed", "NewPool: removed", module+"/native: removed"))
}

// openAPI returns the description that a release's server gives of itself.
func openAPI(t *testing.T, program string) (description string) {
	s := sable{program: program, home: t.TempDir()}
	key := s.must(t, "key", "create", "--tenant", "acme")
	check(t, s.serve(func(api server) (err error) {
		description, err = api.ask(key, "GET /openapi.json", "", http.StatusOK)
		return err
	}))
	return description
}

// httpBreaks lists the changes from one description to another that would break a client.
func httpBreaks(t *testing.T, before, after string) string {
	dir := t.TempDir()
	write(t, dir+"/before.json", before)
	write(t, dir+"/after.json", after)
	report, err := output(exec.Command(released(t, "bin/oasdiff"), "breaking", dir+"/before.json", dir+"/after.json",
		"--format=json", "--allow-external-refs=false", "--severity-levels=testdata/severities.txt"))
	check(t, err)
	var changes []struct{ ID, Operation, Path, Text string }
	check(t, json.Unmarshal([]byte(report), &changes))
	var breaks strings.Builder
	for _, c := range changes {
		breaks.WriteString(c.Operation + " " + c.Path + ": " + c.Text + " [" + c.ID + "]\n")
	}
	return breaks.String()
}

func TestTheHTTPAPIHasOnlyGrown(t *testing.T) {
	t.Parallel()
	before := openAPI(t, released(t, "bin/sable"))
	if breaks := httpBreaks(t, before, openAPI(t, testenv.CLI())); breaks != "" {
		t.Errorf("these changes break clients that were written for the release:\n%s", breaks)
	}

	// Each of these edits of the release's own description must be found.
	for _, edit := range []struct{ old, new, want string }{
		{`"/v1/templates"`, `"/v1/renamed"`, "api-path-removed"},
		{`"exit_code"`, `"renamed"`, "response-required-property-removed"},
		{`"data_base64"`, `"renamed"`, "response-optional-property-removed"},
		{`"workdir"`, `"renamed"`, "request-property-removed"},
		{`"name":"after"`, `"name":"renamed"`, "request-parameter-removed"},
		{`"type":"boolean"`, `"type":"string"`, "response-property-type-changed"},
	} {
		if breaks := httpBreaks(t, before, strings.ReplaceAll(before, edit.old, edit.new)); !strings.Contains(breaks, edit.want) {
			t.Errorf("changing %s to %s gave no %s, but:\n%s", edit.old, edit.new, edit.want, breaks)
		}
	}
}

func write(t *testing.T, file, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(file), 0o755))
	check(t, os.WriteFile(file, []byte(text), 0o644))
}
