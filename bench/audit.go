//go:build linux

package main

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"time"

	"github.com/sable/sable/internal/host/auditlog"
)

func init() {
	benchmarks["audit"] = auditShare
	benchmarks["audit-million"] = largeAuditLog
}

func (b *bench) auditedRun(flags ...string) func() error {
	return process(answer, append([]string{b.sable, "run", "--backend", "native", "-c", snippet}, flags...)...)
}

// auditShare times what auditing adds to a cold run. A run with --no-audit still
// initialises the log's packages, so their time is taken off the baseline.
func auditShare(b *bench) error {
	if err := need(b.python); err != nil {
		return err
	}
	times, err := medians(200, b.auditedRun(), b.auditedRun("--no-audit"))
	if err != nil {
		return err
	}
	var inits []time.Duration
	for range 21 {
		spent, err := b.auditInit()
		if err != nil {
			return err
		}
		inits = append(inits, spent)
	}
	b.compare("cold sable run", times[0], "without auditing", times[1]-percentile(inits, 50), 1.25)
	return nil
}

var auditInitLine = regexp.MustCompile(`(?m)^init \S*(?:modernc\.org|database/sql|audit|udiff|humanize|uuid|strftime|bigfft)\S* @\S+ ms, (\S+) ms clock`)

func (b *bench) auditInit() (total time.Duration, err error) {
	cmd := exec.Command(b.sable, "--help")
	cmd.Env = append(os.Environ(), "GODEBUG=inittrace=1")
	trace, err := cmd.CombinedOutput()
	lines := auditInitLine.FindAllSubmatch(trace, -1)
	if err != nil || len(lines) == 0 {
		return 0, fmt.Errorf("sable traced no initialisation of the log's packages: %.200q", trace)
	}
	for _, line := range lines {
		spent, err := time.ParseDuration(string(line[1]) + "ms")
		if err != nil {
			return 0, err
		}
		total += spent
	}
	return total, nil
}

// largeAuditLog compares a log of 1,000,000 records with one that starts empty.
func largeAuditLog(b *bench) error {
	if err := need(b.python); err != nil {
		return err
	}
	var runs, shows []func() error
	base := os.Getenv("SABLE_HOME")
	defer os.RemoveAll(base)
	for _, records := range []int{1_000_000, 0} {
		home := fmt.Sprintf("%s/%d", base, records)
		inHome := func(contender func() error) func() error {
			return func() error {
				os.Setenv("SABLE_HOME", home)
				return contender()
			}
		}
		if err := inHome(b.auditedRun())(); err != nil {
			return err
		}
		call, err := repeatRun(int(float64(records)*scale), nil)
		if err != nil {
			return err
		}
		shown, err := exec.Command(b.sable, "audit", "show", call).Output()
		if err != nil {
			return err
		}
		runs = append(runs, inHome(b.auditedRun()))
		shows = append(shows, inHome(process(string(shown), b.sable, "audit", "show", call)))
	}
	measure := func(work string, contenders []func() error) error {
		times, err := medians(100, contenders...)
		if err == nil {
			b.compare(fmt.Sprintf("%s, %d audit records", work, scaled(1_000_000)), times[0], "empty log", times[1], 1.2)
		}
		return err
	}
	if err := measure("sable audit show", shows); err != nil {
		return err
	}
	return measure("cold sable run", runs)
}

// repeatRun appends copies of the log's one run, under new ids, until it has
// that many records. Unless it is nil, vary may change each record of each copy.
// It returns the id of a call in the middle.
func repeatRun(records int, vary func(copies int, e *auditlog.Entry)) (middle string, err error) {
	dir, err := auditlog.Dir()
	if err != nil {
		return "", err
	}
	log, err := auditlog.OpenReader(dir)
	if err != nil {
		return "", err
	}
	var run []auditlog.Entry
	err = log.Records(auditlog.Filter{}, func(r *auditlog.Record) error {
		run = append(run, r.Entry)
		if r.Call != "" {
			middle = r.Call
		}
		return nil
	})
	log.Close()
	if err != nil {
		return "", err
	}

	writer := auditlog.NewWriter(dir)
	defer writer.Close()
	commits := map[*auditlog.Commit]bool{}
	for n := len(run); n < records; n += len(run) {
		sandbox, call := randomID(), randomID()
		for i := range run {
			run[i].Time, run[i].Sandbox = time.Now(), sandbox
			if run[i].Call != "" {
				run[i].Call = call
			}
			if vary != nil {
				vary(n/len(run), &run[i])
			}
		}
		commits[writer.Append(run...)] = true
		if n <= records/2 {
			middle = call
		}
	}
	for commit := range commits {
		if err := commit.Wait(); err != nil {
			return "", err
		}
	}
	return middle, nil
}

func randomID() string {
	var id [8]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}
