package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/cli/batch"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/service"
)

const (
	maxJobs = 1024
	// exitBadLines means that the batch reached its end, and some lines have no result.
	exitBadLines = 1
)

type batchFlags struct {
	options config.Options
	jobs    int
	output  string
	resume  bool
	preload []string
	noFork  bool
}

func newBatch() *cobra.Command {
	f := batchFlags{jobs: min(runtime.GOMAXPROCS(0), maxJobs), output: "-"}
	cmd := &cobra.Command{
		Use:   "batch [flags] [FILE | -]",
		Short: "Run JSON Lines of jobs, each in a fresh sandbox",
		Long: `Run the jobs in FILE, or on stdin, each in a fresh sandbox, and write one line of
JSON for each as it ends: its result, under the job's id.

A job is one line of JSON with an "id", a string or a number, and "code". It may
have language, args, stdin, stdin_base64, env, files, workdir, collect, labels,
template, limits, allow_hosts, user and writable_root, as in POST /v1/run. The
flags are the policy, which a job can only narrow.

The exit status is 0 if every job has a result, whatever its code did; 1 if some
lines have none, which stderr lists by number; 125 if Sable could not go on, as
when 20 sandboxes fail in a row; 141 if the reader of stdout went away. After
Ctrl-C (130) or SIGTERM (143), the jobs that were running get no result.`,
		Example: `  echo '{"id": 1, "code": "print(2 + 2)"}' | sable batch
  sable batch jobs.jsonl --output results.jsonl --resume --jobs 8 --preload pandas`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.VarP(config.Count(&f.jobs), "jobs", "j", "jobs that run at once")
	flags.Lookup("jobs").DefValue = "one for each processor"
	flags.VarP(config.Path(&f.output), "output", "o", "write results to this `file`, which must be new or empty unless --resume is given")
	flags.BoolVar(&f.resume, "resume", false, "keep the results that --output has, and run only the other jobs")
	flags.StringSliceVar(&f.preload, "preload", nil, "import these Python `modules` ahead of the jobs")
	flags.BoolVar(&f.noFork, "no-fork", false, "start each job's Python anew, so that no two share a hash seed or an address layout")
	addSandboxFlags(cmd, &f.options, "review") // each job would leave changes of its own
	return cmd
}

func (f *batchFlags) check(args []string) error {
	switch {
	case len(args) > 1:
		return fmt.Errorf("%q follows the file of jobs; name one file, and name the file of results with --output", args[1])
	case len(args) == 0 && term.IsTerminal(int(os.Stdin.Fd())), len(args) == 1 && args[0] == "":
		return errors.New("there are no jobs to run; name a FILE of JSON Lines, or pipe them in")
	case f.jobs > maxJobs:
		return fmt.Errorf("--jobs %d is too many; give up to %d", f.jobs, maxJobs)
	case f.resume && f.output == "-":
		return errors.New("--resume needs the results so far; name their file with --output")
	}
	return nil
}

func (f *batchFlags) run(cmd *cobra.Command, args []string) error {
	if err := f.check(args); err != nil {
		return err
	}
	input, err := f.openJobs(args)
	if err != nil {
		return err
	}
	defer input.Close()
	_, spec, closeLog, err := resolve(&f.options)
	if err != nil {
		return err
	}
	bar := newBatchProgress(input)
	stdout, _ := guarded(os.Stdout, os.Stdout) // whole lines of JSON leave nothing to finish
	results := batch.Stream(bar.beside(stdout))
	if f.output != "-" {
		if results, err = batch.Open(f.output, f.resume); err != nil {
			return errors.Join(err, closeLog())
		}
	}
	// Code that could write these could give itself jobs, or forge another's result.
	own := regularFiles(append(args, f.output))

	ctx := interruptible(cmd.Context())
	exitIfStuck(ctx)
	bar.start()
	tally, err := batch.Run(ctx, batch.Options{
		Input: input, Results: results, Jobs: f.jobs, Tenant: localTenant, Default: cmp.Or(f.options.TemplateName, config.Default),
		Template: func(name string) (*batch.Template, error) { return f.template(cmd, name, spec.Recorder, own) },
		Report:   bar.report, Progress: bar.update,
	})
	bar.finish()
	if cleanUp := errors.Join(results.Close(), closeLog()); cleanUp != nil {
		sayError(cleanUp)
		err = cmp.Or[error](err, exitStatus(exitRefused))
	}
	return f.conclude(bar, tally, err)
}

func (f *batchFlags) conclude(bar *batchProgress, tally batch.Tally, err error) error {
	switch summary := bar.summary(); {
	case errors.Is(err, syscall.EPIPE):
		return exitStatus(exitBrokenPipe)
	case err != nil && tally.Lines() == 0:
	case err != nil && f.output != "-":
		say("stopped at " + summary + "; run it again with --resume to go on")
	case err != nil:
		say("stopped at " + summary)
	case bar.shown || tally.Bad+tally.Skipped > 0:
		say(summary)
	}
	if err == nil && tally.Bad > 0 {
		return exitStatus(exitBadLines)
	}
	return err
}

func (f *batchFlags) openJobs(args []string) (input *os.File, err error) {
	input = os.Stdin
	if len(args) == 1 && args[0] != "-" {
		input, err = os.Open(args[0])
	}
	var jobs os.FileInfo
	if err == nil {
		jobs, err = input.Stat()
	}
	results, _ := os.Stat(f.output)
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot read the jobs: %w; name a file of JSON Lines, or pipe them in", err)
	case jobs.IsDir():
		return nil, fmt.Errorf("%s is a folder; name a file of JSON Lines", input.Name())
	case f.output != "-" && jobs.Mode().IsRegular() && os.SameFile(jobs, results):
		return nil, fmt.Errorf("%s holds the jobs; name another file with --output", f.output)
	}
	return input, nil
}

func regularFiles(names []string) (paths []string) {
	for _, name := range names {
		path, err := filepath.Abs(name)
		if info, _ := os.Stat(name); err == nil && name != "-" && info != nil && info.Mode().IsRegular() {
			paths = append(paths, path)
		}
	}
	return paths
}

// template merges the flags with a template, as `sable run --template` would. All templates share one recorder.
func (f *batchFlags) template(cmd *cobra.Command, name string, recorder sable.Recorder, protect []string) (*batch.Template, error) {
	source, err := config.LoadTemplate(f.options.ConfigFile, name)
	if err != nil {
		return nil, err
	}
	backend, spec, err := resolveOver(&f.options, source)
	if err != nil {
		return nil, err
	}
	spec.Recorder, spec.Protect = recorder, slices.Concat(spec.Protect, protect)
	limits := config.Limits{Limits: spec.Limits}
	if limits.Limits, err = limits.Resolve(); err != nil { // a flag's timeout may be above the template's maximum
		return nil, err
	}
	if limits, err = limits.Served(); err != nil {
		return nil, err
	}
	limits.IdleTimeout, limits.Lifetime, limits.MaxLifetime = 0, 0, 0 // a sandbox ends with its job
	return &batch.Template{
		SandboxConfig: service.SandboxConfig{Template: name, Backend: backend, Spec: spec, Limits: limits},
		Pool:          f.pool(cmd, source),
	}, nil
}

func (f *batchFlags) pool(cmd *cobra.Command, t *config.Template) sable.PoolOptions {
	options := t.PoolOptions()
	if t.Pool == nil {
		options.Size = min(f.jobs, runtime.GOMAXPROCS(0))
	}
	if cmd.Flags().Changed("preload") {
		options.Preload = f.preload
	}
	if cmd.Flags().Changed("no-fork") {
		options.NoFork = f.noFork
	}
	return options
}
