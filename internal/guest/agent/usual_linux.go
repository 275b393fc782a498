package agent

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// runFolders are those that a booted system has in /run, and that programs expect and do not make.
var runFolders = []string{"lock", "postgresql", "mysqld"}

// pythonScript is not a link, or Python would name the sandbox's folder in the venvs and scripts that it makes.
const pythonScript = "#!/bin/sh\nexec python3 \"$@\"\n"

// addUsual adds what habit expects of any system, and an image may lack.
func (g *guest) addUsual() error {
	if g.config.OwnRun {
		for _, name := range runFolders {
			_ = os.Mkdir(protocol.Run+"/"+name, 0o755) // a mount may be there
		}
	}
	python3, _ := lookPath("python3", []string{"PATH=" + string(g.config.Path)}, unix.AT_FDCWD) // the image need not have one
	if python3 == "" {
		return nil
	}
	const python = protocol.FallbackFolder + "/python"
	r := g.runtime
	err := r.edit(func() error {
		if unix.Access("/bin/sh", unix.X_OK) != nil {
			return errors.Join(r.root.Mkdir(protocol.FallbackFolder, 0o755), r.root.Symlink(python3, python), r.root.Chmod(protocol.FallbackFolder, 0o555))
		}
		return errors.Join(r.write(protocol.FallbackFolder, map[string][]byte{"python": []byte(pythonScript)}), r.root.Chmod(python, 0o555))
	})
	if err != nil {
		return fmt.Errorf("adding python to the sandbox: %w", err)
	}
	return nil
}
