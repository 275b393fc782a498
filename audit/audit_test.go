package audit

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	testenv.Main(m)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, options Options) *Log {
	t.Setenv("SABLE_HOME", t.TempDir())
	log := must(Open(options))
	t.Cleanup(func() { log.Close() })
	return log
}

func send(log *Log, sandbox string, events ...sable.Event) error {
	for _, e := range events {
		e.SandboxID = sandbox
		if err := log.Record(context.Background(), &e); err != nil {
			return err
		}
	}
	return nil
}

// stored verifies the log and returns what is committed.
func stored(f auditlog.Filter) (all []*auditlog.Record) {
	dir := must(auditlog.Dir())
	r := must(auditlog.OpenReader(dir))
	defer r.Close()
	if f.Sandbox == "" {
		must(r.Verify(auditlog.Trust{Key: must(auditlog.HostKey(dir))}))
	}
	must(0, r.Records(f, func(rec *auditlog.Record) error { all = append(all, rec); return nil }))
	return all
}

func wantKinds(t *testing.T, want string) {
	t.Helper()
	var kinds []string
	for _, r := range stored(auditlog.Filter{}) {
		kinds = append(kinds, r.Kind)
	}
	if got := strings.Join(kinds, " "); got != want {
		t.Fatalf("the log has %q, want %q", got, want)
	}
}

func body[T any](r *auditlog.Record) (v T) {
	must(0, json.Unmarshal(r.Body, &v))
	return v
}

var (
	opened = sable.Event{Kind: sable.EventOpened, Policy: &sable.Policy{}}
	call   = sable.Event{Kind: sable.EventCall, CallID: "c", Call: &sable.CallInfo{Kind: "command", Argv: []string{"cat"}}}
	result = sable.Event{Kind: sable.EventResult, CallID: "c", Result: &sable.Result{Status: sable.StatusOK}}
	closed = sable.Event{Kind: sable.EventClosed}
)

func data(stream, text string) sable.Event {
	return sable.Event{Kind: sable.EventStream, CallID: "c", Stream: stream, Data: []byte(text)}
}

func TestWhatIsAboutToHappenIsCommittedFirst(t *testing.T) {
	log := open(t, Options{})
	want := "opened"
	must(0, send(log, "s", opened, sable.Event{Kind: "of a later release"}))
	for _, e := range []sable.Event{
		call, data("stdin", "rm -r .\n"), {Kind: sable.EventSignal, CallID: "c", Signal: "SIGINT"},
		{Kind: sable.EventNetwork, Connection: &sable.Connection{Host: "example.com"}},
		result, {Kind: sable.EventTransfer, Transfer: &sable.Transfer{Op: "remove"}}, closed,
	} {
		must(0, send(log, "s", e))
		want += " " + string(e.Kind)
		wantKinds(t, want)
	}
	if len(log.trails) != 0 {
		t.Error("a closed sandbox is still held")
	}
	must(0, log.Close())
	if err := send(log, "s", opened); !errors.Is(err, sable.ErrUnavailable) {
		t.Errorf("after Close: %v", err)
	}
}

func TestOutputOfARunningCallReachesTheLog(t *testing.T) {
	log := open(t, Options{})
	must(0, send(log, "s", opened, call, data("stdout", "listening\n")))
	for deadline := time.Now().Add(time.Minute); len(stored(auditlog.Filter{Kind: records.KindStream})) == 0; time.Sleep(maxDelay / 2) {
		if time.Now().After(deadline) {
			t.Fatal("it never did")
		}
	}
}

func TestAPassingFaultLeavesNoGapAndNoCallThatNeverRan(t *testing.T) {
	log := open(t, Options{})
	must(0, send(log, "s", opened, call))
	key := filepath.Join(must(auditlog.Dir()), "key")
	aside := must(auditlog.Dir()) + ".aside"
	must(0, os.Rename(filepath.Dir(key), aside))
	must(0, os.WriteFile(filepath.Dir(key), nil, 0o600))

	_ = send(log, "s", data("stdout", "kept"))
	second := call
	second.CallID = "never"
	for _, e := range []sable.Event{second, data("stdout", " too"), result} {
		if err := send(log, "s", e); !errors.Is(err, sable.ErrUnavailable) {
			t.Fatalf("%s: %v", e.Kind, err)
		}
	}
	must(0, os.Remove(filepath.Dir(key)))
	must(0, os.Rename(aside, filepath.Dir(key)))
	must(0, send(log, "s", closed))
	wantKinds(t, "opened call stream stream result closed")
}

func TestOpenedIsRefusedAtOnce(t *testing.T) {
	log := open(t, Options{})
	badTenant := opened
	badTenant.Tenant = "a\nb"
	if err := send(log, "s", badTenant); !errors.Is(err, sable.ErrInvalid) || len(log.trails) != 0 {
		t.Errorf("bad tenant: %v", err)
	}
	t.Setenv("SABLE_HOME", os.Args[0])
	unwritable := must(Open(Options{}))
	defer unwritable.Close()
	if err := send(unwritable, "s", opened); !errors.Is(err, sable.ErrUnavailable) {
		t.Errorf("unwritable: %v", err)
	}
	if _, err := Open(Options{OutputLimit: -2}); !errors.Is(err, sable.ErrInvalid) {
		t.Errorf("bad limit: %v", err)
	}
}

func TestStreamsKeepBothEndsAndSumAll(t *testing.T) {
	log, n := open(t, Options{}), 0
	rapid.Check(t, func(t *rapid.T) {
		n++
		id := fmt.Sprint(n)
		log.limit = rapid.SampledFrom([]int64{0, 1, 7, 40, Unlimited}).Draw(t, "limit")
		all := map[string][]byte{}
		must(0, send(log, id, opened, call))
		for _, chunk := range rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 1, 30)).Draw(t, "chunks") {
			name := rapid.SampledFrom([]string{"stdin", "stdout", "stdout", "stderr"}).Draw(t, "stream")
			e := data(name, string(chunk))
			must(0, send(log, id, e))
			clear(e.Data) // the sandbox uses its buffer again
			all[name] = append(all[name], chunk...)
		}
		told := &sable.Result{Stdout: string(all["stdout"]), StdoutBytes: int64(len(all["stdout"]))}
		must(0, send(log, id, sable.Event{Kind: sable.EventResult, CallID: "c", Result: told}, closed))

		list, kept, reach := stored(auditlog.Filter{Sandbox: id}), map[string]int64{}, map[string]int64{}
		for _, r := range list {
			if s := body[records.Stream](r); r.Kind == records.KindStream {
				if s.Offset < reach[s.Stream] || !bytes.HasPrefix(all[s.Stream][s.Offset:], r.Data) {
					t.Fatalf("%+v has %q", s, r.Data)
				}
				kept[s.Stream] += int64(len(r.Data))
				reach[s.Stream] = s.Offset + int64(len(r.Data))
			}
		}
		end := body[records.Result](list[len(list)-2])
		for name, text := range all {
			total := int64(len(text))
			want := records.Sum{Bytes: total, Kept: min(total, log.limit), SHA256: fmt.Sprintf("%x", sha256.Sum256(text))}
			if end.Streams[name] != want || kept[name] != want.Kept || log.limit > 0 && reach[name] != total {
				t.Fatalf("%s: %+v with %d stored up to %d, want %+v", name, end.Streams[name], kept[name], reach[name], want)
			}
		}
		if cut := int64(len(all["stdout"])) > log.limit; cut != slices.Contains(end.Result.Truncated, "stdout") {
			t.Fatalf("truncated is %v", end.Result.Truncated)
		}
	})
}

func TestNoResultIsTooLargeOrOddToRecord(t *testing.T) {
	log := open(t, Options{OutputLimit: Unlimited})
	r := &sable.Result{Status: sable.StatusError, Results: []sable.Display{{Data: map[string]json.RawMessage{"text/plain": []byte("\"\x9b\"")}}}}
	for range 400 {
		r.Files = append(r.Files, sable.FileChange{Path: strings.Repeat("\x01", 8<<10), Link: strings.Repeat("\x01", 8<<10), Content: []byte("collected")})
	}
	odd := call
	odd.Call = &sable.CallInfo{Source: "# caf\xe9", Argv: []string{"a", "\xff"}}
	must(0, send(log, "s", opened, odd, sable.Event{Kind: sable.EventResult, CallID: "c", Result: r}))

	all := stored(auditlog.Filter{})
	if got := body[records.Call](all[1]); string(all[1].Data) != "# caf\xe9" || string(got.ArgvRaw[1]) != "\xff" {
		t.Errorf("the call is %+v", got)
	}
	got := body[records.Result](all[2]).Result
	if len(got.Files) == 0 || got.Files[0].Content != nil || !slices.Equal(got.Truncated, []string{"files"}) || len(got.Results) != 1 || records.Raw(string(all[2].Body)) != nil {
		t.Errorf("%d files and %d displays, truncated %v", len(got.Files), len(got.Results), got.Truncated)
	}
	if len(r.Files) != 400 || r.Files[0].Content == nil || r.Truncated != nil {
		t.Error("the caller's result was changed")
	}
}

func TestNoOutputKeepsNoneInTheResultEither(t *testing.T) {
	log := open(t, Options{OutputLimit: NoOutput})
	must(0, send(log, "s", opened, call, data("stdout", "private"), sable.Event{Kind: sable.EventResult, CallID: "c", Result: &sable.Result{
		Stdout: "private", Error: &sable.Exception{Name: "KeyError", Value: "private", Traceback: "private"},
		Results: []sable.Display{{Data: map[string]json.RawMessage{"text/plain": []byte(`"private"`)}}},
	}}))
	wantKinds(t, "opened call result")
	end := stored(auditlog.Filter{})[2]
	if sums := body[records.Result](end).Streams; bytes.Contains(end.Body, []byte("private")) || sums["stdout"].Bytes != 7 || sums["results"].SHA256 == "" {
		t.Errorf("%s", end.Body)
	}
}
