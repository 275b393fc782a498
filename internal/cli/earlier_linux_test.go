package cli

import (
	"strings"
	"testing"
	"time"
)

// remoteEarlier has a job print once the test lets it, which is between two calls.
func remoteEarlier(t *testing.T, id string) {
	succeeds(t, "", "exec", "--sandbox", id, "--", "sh", "-c", `(until [ -e go ]; do sleep 0.02; done; printf 'late\033]0;title\a'; touch done) &`)
	succeeds(t, "", "cp", "-", id+":go")
	for runCLI("", "cp", id+":done", "-").status != 0 {
		time.Sleep(20 * time.Millisecond)
	}
	got := runCLI("", "exec", "--sandbox", id, "--", "echo", "next")
	if want := "[earlier stdout, from outside any call]\nlate\\x1b]0;title"; got.stdout != "next\n" || !strings.HasPrefix(got.stderr, want) {
		t.Errorf("got %+v", got)
	}
}
