//go:build unix

package conformance

import (
	"context"
	"encoding/json"
	"strings"
	"sync"

	"github.com/sable/sable"
)

// outsideCalls is a recorder that keeps the output which belongs to no call.
type outsideCalls struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *outsideCalls) Record(_ context.Context, e *sable.Event) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if e.Kind == sable.EventStream && e.CallID == "" {
		o.text.Write(e.Data)
	}
	return nil
}

func (o *outsideCalls) has(text string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.Contains(o.text.String(), text)
}

// letGo makes the file "go", for which work that a call left behind is waiting, and then waits for that work's file "done".
// Neither is a call, so the work happens between two.
func (b *testSandbox) letGo() {
	b.c.Helper()
	b.c.must(b.WriteFile(b.c.Context(), "go", nil))
	b.c.eventually("the work is done", func() bool {
		_, err := b.ReadFile(b.c.Context(), "done")
		return err == nil
	})
}

func (o outcome) earlier() *sable.Earlier {
	o.c.Helper()
	if o.Earlier == nil {
		o.c.Fatalf("there is no earlier output in %.3000s", show(o.Result))
	}
	return o.Earlier
}

const awaitGo = "until [ -e go ]; do sleep 0.02; done"

var earlierCases = group{
	"job_is_logged_and_told_once": func(c *check) {
		log := &outsideCalls{}
		b := c.open(sable.Spec{Recorder: log})
		b.bash("(" + awaitGo + "; echo late; echo oops >&2; touch done) & echo now").prints("now\n")
		b.letGo()
		c.eventually("the log has it, with no call made", func() bool { return log.has("late\n") && log.has("oops\n") })
		unread := b.outcome(b.Exec(c.Context(), sable.Command{Argv: []string{"true"}, Options: sable.Options{SkipEarlier: true}}))
		c.equal("earlier, where it is skipped", unread.Earlier, (*sable.Earlier)(nil))
		e := b.exec("echo", "next").prints("next\n").earlier()
		c.equal("earlier", []string{e.Stdout, e.Stderr}, []string{"late\n", "oops\n"})
		c.equal("earlier, the second time", b.exec("true").ok().Earlier, (*sable.Earlier)(nil))
	},
	"within_the_output_limit": func(c *check) {
		b := c.limited(sable.Limits{Output: 1 << 10})
		b.bash("(" + awaitGo + "; seq 50000; touch done) &").ok()
		b.letGo()
		r := b.exec("true").ok()
		if e := r.earlier(); !strings.HasPrefix(e.Stdout, "1\n2\n") || !strings.HasSuffix(e.Stdout, "\n50000\n") || len(e.Stdout) > 1100 || e.StdoutBytes != 288894 {
			c.Errorf("earlier is %s", show(e))
		}
		c.equal("truncated", r.Truncated, []string{"earlier"})
	},
	"threads_and_callbacks": func(c *check) {
		for language, source := range map[sable.Language]string{
			sable.Python: `import os, threading, time
def work():
    while not os.path.exists("go"): time.sleep(0.02)
    print("hi"); display("x" * 200_000); 1 / 0
def run():
    worker = threading.Thread(target=work); worker.start(); worker.join()
    open("done", "w").close()
threading.Thread(target=run).start()`,
			sable.JavaScript: `const fs = require("fs"), poll = setInterval(() => {
  if (!fs.existsSync("go")) return;
  clearInterval(poll);
  require("zlib").gzip("a", () => {
    console.log("hi"); display(Array(40).fill("x".repeat(5000)));
    setImmediate(() => fs.writeFileSync("done", ""));
    throw new Error("division by zero");
  });
}, 20).unref(); undefined`,
		} {
			b := c.fresh().needs("node")
			b.cell(language, source).prints("")
			b.letGo()
			r := b.cell(language, "6 * 7").gives("42")
			e := r.earlier()
			c.equal("the cell's own", []any{r.Stdout, r.Stderr, len(r.Results)}, []any{"", "", 1})
			c.equal("earlier stdout", e.Stdout, "hi\n")
			c.contains("earlier stderr", e.Stderr, "division by zero")
			var shown string
			if len(e.Results) != 1 || json.Unmarshal(e.Results[0].Data["text/plain"], &shown) != nil || !strings.Contains(shown, "xxxxx") {
				c.Errorf("%s: the earlier values are %.300s", language, show(e.Results))
			}
		}
	},
	"last_words_are_logged": func(c *check) {
		log := &outsideCalls{}
		b := c.open(sable.Spec{Recorder: log})
		b.bash("(" + awaitGo + "; seq 100000; echo last; touch done; sleep 900) &").ok()
		b.letGo()
		c.must(b.Close())
		c.equal("the log has the last line", log.has("\n100000\nlast\n"), true)
	},
	"a_flood_holds_up_no_call": func(c *check) {
		b := c.fresh()
		b.bash("(" + awaitGo + "; echo y; touch done; timeout 600 yes) &").ok()
		b.letGo()
		c.contains("earlier", b.exec("echo", "next").prints("next\n").earlier().Stdout, "y\n")
	},
}
