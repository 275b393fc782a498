//go:build linux

package main

func init() { benchmarks["start"] = coldStart }

const snippet, answer = "print(2 + 2)", "4\n"

// coldStart times the whole `sable run` process, with every limit and the audit
// log on, against bubblewrap with all its namespaces and no limit.
func coldStart(b *bench) error {
	if err := need("bwrap", b.python); err != nil {
		return err
	}
	times, err := medians(200,
		b.coldRun(),
		process(answer, "bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--ro-bind", "/usr", "/usr",
			"--symlink", "usr/bin", "/bin", "--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64",
			"--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", b.python, "-c", snippet),
		process(answer, b.python, "-c", snippet))
	if err != nil {
		return err
	}
	b.compare("cold sable run", times[0], "bubblewrap", times[1], 1.5)
	b.compare("cold sable run", times[0], "no sandbox", times[2], 0)
	b.bars[barCold], b.bars[barBubblewrap] = times[0], times[1]
	return nil
}

func (b *bench) coldRun() func() error {
	return process(answer, b.sable, "run", "--backend", "native", "--cpu-time", "10", "-c", snippet)
}
