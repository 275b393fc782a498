//go:build linux

package main

func init() { benchmarks["gvisor"] = gvisorStart }

// gvisorStart times the whole `sable run` process on gVisor, against Docker with
// the same runtime, image and limits.
func gvisorStart(b *bench) error {
	if err := need("runsc", b.python); err != nil {
		return err
	}
	image, err := b.sharedImage()
	if err != nil {
		return err
	}
	times, err := medians(30,
		process(answer, "docker", "run", "--rm", "--runtime", "runsc", "--network", "none", "--read-only", "--user", "1000",
			"--cap-drop", "ALL", "--security-opt", "no-new-privileges", "--log-driver", "none",
			"--memory", "512m", "--cpus", "1", "--pids-limit", "512", image, "python3", "-c", snippet),
		process(answer, b.sable, "run", "--backend", "gvisor", "--image", image, "-c", snippet),
		process(answer, b.sable, "run", "--backend", "gvisor", "-c", snippet))
	if err != nil {
		return err
	}
	b.compare("sable run on gvisor, same image", times[1], "docker run --runtime runsc", times[0], 0.5)
	b.compare("sable run on gvisor, host image", times[2], "docker run --runtime runsc", times[0], 0.5)
	return nil
}
