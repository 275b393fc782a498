//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/sable/sable/internal/host/auditlog"
)

func init() { benchmarks["console"] = largeConsole }

// The copies of a run that belong to the tenant "rare" and end in a timeout. They are the oldest, and fill a page.
const rareRuns = 60

// auditUI is `sable audit ui` on a log of its own.
type auditUI struct {
	url, key      string
	call, sandbox string // in the middle of the log
	middle        time.Time
}

type consoleAnswer struct {
	Rows, Records []json.RawMessage
	Next          string
	State         string
	Current       bool
	Sandbox       string
}

func (ui *auditUI) get(path string) (answer consoleAnswer, err error) {
	request, err := http.NewRequest(http.MethodGet, ui.url+"/console/"+path, nil)
	if err != nil {
		return answer, err
	}
	request.Header.Set("Authorization", "Bearer "+ui.key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("%s answered %s", path, response.Status)
	}
	return answer, json.NewDecoder(response.Body).Decode(&answer)
}

// page asks for one page of activity as the console does, in as many requests as that takes.
func (ui *auditUI) page(query string, want int) error {
	for at, rows := "", 0; ; {
		answer, err := ui.get(fmt.Sprintf("activity?%s&limit=%d&at=%s", query, 50-rows, at))
		at, rows = answer.Next, rows+len(answer.Rows)
		if err == nil && at != "" && rows < 50 {
			continue
		} else if err == nil && rows != want {
			err = fmt.Errorf("%s gave %d rows, not %d", query, rows, want)
		}
		return err
	}
}

func (b *bench) startAuditUI(records int) (_ *auditUI, stop func(), err error) {
	if err := b.auditedRun()(); err != nil {
		return nil, nil, err
	}
	ui := &auditUI{}
	ui.call, err = repeatRun(records, func(n int, e *auditlog.Entry) {
		tenant, status := fmt.Sprint("t", n%4), "ok"
		if n <= rareRuns {
			tenant, status = "rare", "timeout"
		}
		e.Tenant = tenant
		if e.Status != "" {
			e.Status = status
		}
	})
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(b.sable, "audit", "ui")
	out, err := cmd.StdoutPipe()
	if err = errors.Join(err, cmd.Start()); err != nil {
		return nil, nil, err
	}
	stop = func() { _, _ = cmd.Process.Signal(os.Interrupt), cmd.Wait() }
	address, _ := bufio.NewReader(out).ReadString('\n')
	ui.url, ui.key, _ = strings.Cut(strings.TrimSpace(address), "/#key=")
	found, err := ui.get("find?id=" + ui.call)
	ui.sandbox = found.Sandbox
	if err == nil {
		found, err = ui.get("timeline?sandbox=" + ui.sandbox)
	}
	var first struct{ Time time.Time }
	if err == nil {
		err = json.Unmarshal(found.Records[0], &first)
	}
	ui.middle = first.Time
	return ui, stop, err
}

// largeConsole compares the console's answers on a log of 1,000,000 records with those on one of 10,000.
func largeConsole(b *bench) error {
	if err := need(b.python); err != nil {
		return err
	}
	const small = 10_000
	large, base := max(scaled(1_000_000), small), os.Getenv("SABLE_HOME")
	defer os.RemoveAll(base)
	var uis []*auditUI
	for n, records := range []int{large, small} {
		os.Setenv("SABLE_HOME", fmt.Sprintf("%s/%d", base, n))
		ui, stop, err := b.startAuditUI(records)
		if stop != nil {
			defer stop()
		}
		if err != nil {
			return err
		}
		uis = append(uis, ui)
	}
	page := func(query string, want int) func(*auditUI) error {
		return func(ui *auditUI) error {
			return ui.page(strings.ReplaceAll(query, "MIDDLE", url.QueryEscape(ui.middle.Format(time.RFC3339Nano))), want)
		}
	}
	verified := func(ui *auditUI) error {
		for {
			if answer, err := ui.get("chain"); err != nil || answer.Current {
				return err
			} else if answer.State != "checking" && answer.State != "verified" {
				return fmt.Errorf("the chain is %s", answer.State)
			}
		}
	}
	for _, c := range []struct {
		work   string
		rounds int
		most   float64
		run    func(*auditUI) error
	}{
		{"the newest page", 100, 2, page("", 50)},
		{"a page in the middle", 100, 2, page("until=MIDDLE", 50)},
		{"a page of sandboxes", 100, 2, page("of=sandboxes&tenant=t1", 50)},
		{"a rare tenant", 100, 2, page("tenant=rare", 50)},
		{"a rare status", 100, 2, page("status=timeout", 50)},
		{"a tenant and a status that never meet", 20, 0, page("tenant=rare&status=ok", 0)},
		{"unfinished calls, after the first search", 100, 2, page("status=unfinished", 0)},
		{"a timeline", 100, 2, func(ui *auditUI) error {
			answer, err := ui.get("timeline?sandbox=" + ui.sandbox + "&call=" + ui.call)
			if err == nil && len(answer.Records) < 4 {
				err = fmt.Errorf("a timeline has %d records", len(answer.Records))
			}
			return err
		}},
		{"the chain's verdict, after the first", 100, 2, verified},
	} {
		times, err := medians(c.rounds, func() error { return c.run(uis[0]) }, func() error { return c.run(uis[1]) })
		if err != nil {
			return err
		}
		b.compare(fmt.Sprintf("console, %d records: %s", large, c.work), times[0], fmt.Sprint(small, " records"), times[1], c.most)
	}
	return nil
}
