package cli

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// replaceProcess runs program with this process's arguments, as a child, since Windows has no exec.
func replaceProcess(program string, env []string) (exitStatus, error) {
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGTERM) // the console sends them to the child too
	child := exec.Command(program, os.Args[1:]...)
	child.Env, child.Stdin, child.Stdout, child.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	err := child.Run()
	if exit, ran := errors.AsType[*exec.ExitError](err); ran {
		return exitStatus(exit.ExitCode()), nil
	}
	return 0, err
}
