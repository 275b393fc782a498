package main

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/sable/sable"
	"github.com/sable/sable/audit"
	"github.com/sable/sable/internal/amount"
)

// auditFlags say what is recorded.
type auditFlags struct {
	off     bool
	options audit.Options
}

func (f *auditFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&f.off, "no-audit", false, "record nothing in the audit log")
	flags.Var(value[int64]{&f.options.OutputLimit, "size", parseAuditLimit}, "audit-output-limit", "how much of each stream the audit log keeps; also 0 or unlimited (default 1m)")
	flags.BoolVar(&f.options.Files, "audit-files", false, "also keep the contents of changed files, so that 'sable audit show' prints diffs")
}

func parseAuditLimit(text string) (int64, error) {
	switch text {
	case "unlimited":
		return audit.Unlimited, nil
	case "0":
		return audit.NoOutput, nil
	}
	size, err := amount.Size(text)
	if err != nil {
		return 0, errors.New("not a size; write one such as 64k or 10m, 0 to keep only hashes, or unlimited")
	}
	return size, nil
}

// attach gives spec its recorder. Call done after the last sandbox is closed.
func (f *auditFlags) attach(spec *sable.Spec) (done func() error, err error) {
	if f.off {
		if f.options != (audit.Options{}) {
			return nil, errors.New("--no-audit records nothing, so --audit-files and --audit-output-limit would do nothing; leave out one or the other")
		}
		return func() error { return nil }, nil
	}
	log, err := audit.Open(f.options)
	if err != nil {
		return nil, err
	}
	spec.Recorder = log
	return log.Close, nil
}
