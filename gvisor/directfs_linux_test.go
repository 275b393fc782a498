package gvisor_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/gvisor"
	"github.com/sable/sable/internal/testing/testenv"
)

// currentRunsc stands in for a release from May 2023 on, whichever is installed. Unless
// directfs is turned off, the mount points in writable folders do not stay in place.
const currentRunsc = `#!/bin/bash
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
if [[ $1 = flags ]]; then
	echo "  -directfs"
	exit
fi
directfs=true
for arg; do
	shift
	if [[ $arg = --directfs=* ]]; then directfs=${arg#*=}; else set -- "$@" "$arg"; fi
done
if [[ $directfs = true || $INSIST ]]; then
	cut -d' ' -f5 /proc/self/mountinfo | grep -E '^/tmp/root/(workspace|sable/.guest/runtime)/' | sort -r | xargs -r umount -nl 2>/dev/null
fi
"$REAL" flags 2>&1 | grep -q -e -directfs && set -- --directfs=false "$@"
exec "$REAL" "$@"
`

// useCurrentRunsc puts the stand-in on PATH. If it insists, it ignores --directfs=false.
func useCurrentRunsc(t *testing.T, insists bool) {
	script := strings.ReplaceAll(currentRunsc, "$REAL", testenv.Program(t, "runsc"))
	if insists {
		script = strings.ReplaceAll(script, "$INSIST", "yes")
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "runsc"), []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func TestGuardsHoldOnARunscWithDirectFS(t *testing.T) {
	useCurrentRunsc(t, false)
	dir := t.TempDir()
	for _, name := range []string{".env", "app/.env", ".git/config"} {
		file := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte("secret"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	const source = `for line in "mv .git g" "rm app/.env" "mv .env x" "touch new"; do $line 2>/dev/null && echo $line; done`
	if r := run(t, gvisor.New(), sable.Spec{Workspace: dir}, sable.Code{Language: sable.Bash, Source: source}); r.Stdout != "touch new\n" {
		t.Errorf("these worked:\n%s%s", r.Stdout, r.Stderr)
	}
}

func TestARunscThatKeepsDirectFSIsRefused(t *testing.T) {
	useCurrentRunsc(t, true)
	sandbox, err := sable.Open(t.Context(), gvisor.New(), sable.Spec{})
	if err == nil {
		sandbox.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "--directfs=false") || strings.Contains(err.Error(), "namespaces") {
		t.Errorf("got %v", err)
	}
}
