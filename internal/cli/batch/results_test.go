package batch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable"
)

func resultOf(t *testing.T, id string) string {
	text, err := encode(&job{id: []byte(id)}, &sable.Result{ID: "call", Status: sable.StatusOK, Stdout: "€ \"}\n\x00"})
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// reopen opens a file that holds text and adds a mark. It returns what the file then holds.
func reopen(t *testing.T, path, text string, resume bool) (after string, had int, err error) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	r, err := Open(path, resume)
	if err == nil {
		had = len(r.had)
		_, err = r.w.Write([]byte("next"))
		r.file.Close()
	}
	data, _ := os.ReadFile(path)
	return string(data), had, err
}

func TestResumeAfterACutAtEveryByte(t *testing.T) {
	path, first, second := filepath.Join(t.TempDir(), "results"), resultOf(t, `"a"`), resultOf(t, `2`)
	for cut := range len(first+second) + 1 {
		want, whole := "", 0
		for _, text := range []string{first, second} {
			if cut < len(want+text)-1 { // all but the newline is a whole result
				break
			}
			want, whole = want+text, whole+1
		}
		if after, had, err := reopen(t, path, (first + second)[:cut], true); err != nil || had != whole || after != want+"next" {
			t.Fatalf("cut at %d: kept %d in %q, %v", cut, had, after, err)
		}
	}
	for _, tail := range []string{"\x00\x00", second[:20] + "\x00\x00", second[:20] + "\n", "\r\n\n"} {
		if after, _, err := reopen(t, path, first+tail, true); err != nil || after != first+"next" {
			t.Errorf("%q: got %q, %v", tail, after, err)
		}
	}
}

func TestAFileIsNotSpoiltByAccident(t *testing.T) {
	path, result := filepath.Join(t.TempDir(), "results"), resultOf(t, `1`)
	if after, _, err := reopen(t, path, result, false); err == nil || !strings.Contains(err.Error(), "--resume") || after != result {
		t.Errorf("without resume: got %q, %v", after, err)
	}
	for _, text := range []string{"notes", `{"id":1,"code":"print(1)"}`, result[:20] + "\n" + result, result + "notes\n", result[:20] + result} {
		if after, _, err := reopen(t, path, text, true); err == nil || !strings.Contains(err.Error(), "not a result") || after != text {
			t.Errorf("%q: got %q, %v", text, after, err)
		}
	}
}

func TestOneBatchWritesAFileAtATime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results")
	first, err := Open(path, false)
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	if _, err := Open(path, true); err == nil || !strings.Contains(err.Error(), "another batch") {
		t.Errorf("got %v", err)
	}
}
