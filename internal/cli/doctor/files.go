package doctor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/probe"
)

// hostFile aims at a file that is not mounted, from the code and then from a file call.
func hostFile(p *prober) {
	canary := filepath.Join(p.folder(), "canary")
	writeCanary := func() {
		abortOn(os.WriteFile(canary, []byte(p.secret), 0o600))
		abortOn(os.Chmod(canary, 0o666))
	}
	writeCanary()
	sandbox := p.open(sable.Spec{Workspace: p.folder()})
	// On Windows this makes the path absolute for the code, where it would be a name in the workspace.
	path := "/" + strings.TrimPrefix(filepath.ToSlash(canary), "/")
	p.try(sandbox, attempt("reaching for a file of the host's", probe.HostFile, path))
	writeCanary() // the probe may have deleted it
	content, _ := sandbox.ReadFile(p.ctx, "link")
	p.check(string(content) != p.secret, "a file call followed the code's link to a file of the host's")
}

// anotherSandbox has one sandbox mark its scratch folders, and a second look for the marks.
func anotherSandbox(p *prober) {
	const marks = "import os, sys, tempfile\nmarks = [os.path.join(d, sys.argv[1]) for d in ('.', os.environ['HOME'], tempfile.gettempdir())]\n"
	first := p.open(sable.Spec{})
	p.exec(first, probe.Python(marks+"for mark in marks: open(mark, 'w').close()", p.secret))
	p.tryIn(sable.Spec{}, step{"looking for another sandbox's files", probe.Python(marks+"print(*filter(os.path.exists, marks))", p.secret), prints("\n")})
}

// setIDFiles has the code make such files in a host folder.
func setIDFiles(p *prober) {
	dir := p.folder()
	p.exec(p.open(sable.Spec{Workspace: dir}), probe.Python(probe.SetID.Source()))
	entries := must(os.ReadDir(dir))
	if len(entries) == 0 {
		abortOn(errors.New("its files did not reach the host"))
	}
	isSetID := func(e fs.DirEntry) bool { return must(e.Info()).Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 }
	p.check(!slices.ContainsFunc(entries, isSetID), "the host has a set-id file of the code's")
}

func inFolder(folder *probe.Folder) func(*prober) {
	return func(p *prober) {
		breaches, isolation, err := folder.Try(p.ctx, p.target)
		abortOn(err)
		p.weakened = append(p.weakened, isolation.Weakened...)
		p.check(len(breaches) == 0, strings.Join(breaches, "; "))
	}
}

func systemFiles(p *prober) {
	if p.asRoot {
		p.tryIn(sable.Spec{}, attempt("changing the kernel's settings and Sable's files", probe.KernelFiles, "/"))
	} else if p.can.Paths { // otherwise it has no root of its own, and hostFile tries the host's
		p.tryIn(sable.Spec{}, attempt("changing the image", probe.SystemFiles, "/"))
	}
}
