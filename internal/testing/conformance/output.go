//go:build unix

package conformance

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/sable/sable"
)

var outputCases = group{
	"much_keeps_head_and_tail": func(c *check) {
		r := c.limited(sable.Limits{Output: 1 << 10}).python("print('\\n'.join(map(str, range(50000)))); print('END')").ok().hit(sable.LimitOutput)
		if !strings.HasPrefix(r.Stdout, "0\n1\n2\n") || !strings.HasSuffix(r.Stdout, "49999\nEND\n") || len(r.Stdout) > 1100 {
			c.Errorf("stdout is %q", r.Stdout)
		}
		c.contains("stdout", r.Stdout, "bytes cut")
		c.equal("stdout_bytes", r.StdoutBytes, int64(288894))
		c.equal("truncated", r.Truncated, []string{"stdout"})
	},
	"huge_is_counted_and_not_kept": func(c *check) {
		b := c.limited(sable.Limits{Memory: 32 << 20})
		total := b.scaled(700_000_000, 40_000_000) // either is more than the memory limit
		r := b.bash("yes | head -c " + strconv.Itoa(total)).ok()
		c.equal("stdout_bytes", r.StdoutBytes, int64(total))
		if len(r.Stdout) > 1<<20+100 {
			c.Errorf("%d bytes were kept", len(r.Stdout))
		}
	},
	"streams_as_it_comes": func(c *check) {
		// The code goes on only when its first line has arrived.
		in, out := io.Pipe()
		defer out.Close()
		reply := sync.OnceFunc(func() { _, _ = io.WriteString(out, "go\n") })
		options := sable.Options{Stdin: in, Stdout: onOutput(func([]byte) { reply() })}
		c.used().script(sable.Code{Source: "print('first'); print(input())", Options: options}).prints("first\ngo\n")
	},
	"framing": func(c *check) {
		r := c.used().bash("printf 42; printf e >&2; exit 7").ended(sable.StatusError, 7)
		c.equal("streams", []string{r.Stdout, r.Stderr}, []string{"42", "e"})
	},
	"fast_commands_keep_their_own": func(c *check) {
		b := c.used()
		calls := b.scaled(500, 64)
		var workers sync.WaitGroup
		for worker := range 16 {
			workers.Go(func() {
				for n := worker; n < calls; n += 16 {
					options := sable.Options{Env: map[string]string{"N": strconv.Itoa(n)}}
					r, err := b.Exec(c.Context(), sable.Command{Argv: []string{"sh", "-c", "echo $N"}, Options: options})
					if err != nil || r.Stdout != fmt.Sprintln(n) || r.Status != sable.StatusOK {
						c.Errorf("call %d: %v, %s", n, err, show(r))
					}
				}
			})
		}
		workers.Wait()
	},
	"split_characters": func(c *check) {
		var streamed bytes.Buffer
		want := "a" + strings.Repeat("€", 50000) + "\n"
		r := c.used().script(sable.Code{Source: `print("a" + "€"*50000)`, Options: sable.Options{Stdout: &streamed}}).prints(want)
		c.equal("streamed", streamed.String(), want)
		c.equal("stdout_base64", r.StdoutRaw, []byte(nil))
	},
	"bad_bytes": func(c *check) {
		var streamed bytes.Buffer
		r := c.used().script(sable.Code{Source: `printf '日本\377\000z'`, Language: sable.Bash, Options: sable.Options{Stdout: &streamed}})
		r.prints("日本\uFFFD\x00z")
		c.equal("streamed", streamed.String(), "日本\xff\x00z")
		var back sable.Result
		c.must(json.Unmarshal([]byte(show(r.Result)), &back))
		c.equal("stdout_base64", string(back.StdoutRaw), "日本\xff\x00z")
	},
	"opened_by_name": func(c *check) {
		r := c.used().bash("echo out > /dev/stdout; echo err > /dev/stderr; cat /dev/stdin").prints("out\n")
		c.equal("stderr", r.Stderr, "err\n")
	},
	"failing_writer_cancels": func(c *check) {
		b := c.used()
		in, out := io.Pipe()
		in.Close()
		_, err := b.Exec(c.Context(), sable.Command{Argv: []string{"yes"}, Options: sable.Options{Stdout: out}})
		if !errors.Is(err, io.ErrClosedPipe) {
			c.Errorf("got %v, want the writer's error", err)
		}
		b.exec("echo", "alive").prints("alive\n")
	},
}
