package sable

import (
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
)

// These explain the symptoms of code that wants root, a writable system or a package manager.

const installAtHome errdefs.Text = ", and install programs beneath ~/.local, whose bin is on PATH"

func (c *call) onHostImage() bool { return c.sandbox.isolation.Image == backend.HostImage }

func (c *call) asRoot() bool {
	if c.request.User != "" {
		return isRoot(c.request.User)
	}
	return c.sandbox.account.UID == 0
}

// withSudo ends a remedy that takes root.
func (c *call) withSudo() errdefs.Text {
	if c.asRoot() {
		return ""
	}
	return ", using sudo"
}

// orWritableRoot ends a remedy with the option, where the back end has it.
func (c *call) orWritableRoot() errdefs.Text {
	if !c.sandbox.can.WritableRoot {
		return ""
	}
	return ", or ask the operator for {WritableRoot}"
}

// getProgram names the ways to a program that the sandbox lacks and has no package manager for.
func (c *call) getProgram() errdefs.Text {
	ways := errdefs.Text("use the programs that are there")
	if c.reachesPyPI() {
		ways += ", or one from `pip install`"
	}
	if c.reachesNPM() {
		ways += ", or one from `npm install -g`"
	}
	switch can := c.sandbox.can; {
	case !can.OCIImages:
		return ways + ", or ask the operator to install it"
	case c.sandbox.spec.WritableRoot:
		return ways + ", or ask the operator for an {Image}, such as debian"
	case !can.WritableRoot:
		return ways + ", or ask the operator for an {Image} that has it"
	case c.onHostImage():
		return ways + ", or ask the operator for an {Image}, such as debian, with {WritableRoot}"
	case can.Builds:
		return ways + c.orWritableRoot() + " or {Packages.Apt}"
	}
	return ways + c.orWritableRoot()
}

// cannotInstall is for a package manager that could not begin.
func (c *call) cannotInstall(line string) advice {
	switch {
	case !c.sandbox.spec.WritableRoot:
		return advice{CauseNotRoot, "The code cannot become root and the system is read-only, so sudo and system packages do not work", c.getProgram()}
	case c.onHostImage():
		return advice{CauseNotRoot, "The host image has no database of packages, so system packages do not work", c.getProgram()}
	case !mentions(line, "permission denied", "are you root", "superuser"): // as when another process has the lock
		return advice{}
	}
	return c.needsRoot(line)
}

func (c *call) lacksSudo(line string) advice {
	if c.sandbox.spec.WritableRoot {
		return advice{}
	}
	return c.needsRoot(line)
}

func (c *call) cannotChown(line string) advice {
	if !mentions(line, ": operation not permitted", ": invalid argument") {
		return advice{}
	}
	words := pathsIn(line[:strings.LastIndex(line, ": ")])
	file := words[len(words)-1]
	if !path.IsAbs(file) {
		file = c.dir() + "/" + file
	}
	if m, _ := c.sandbox.mountOf(file); m != nil { // a host folder's files keep their owner, even for root
		return advice{}
	}
	return c.needsRoot(line)
}

func (c *call) needsRoot(string) advice {
	switch {
	case !c.sandbox.spec.WritableRoot:
		return advice{CauseNotRoot, "The code cannot become root and the system is read-only", "work without root" + c.orWritableRoot()}
	case c.asRoot():
		return advice{}
	}
	return advice{CauseNotRoot, "The code tried what only root may do", "run that command with sudo, which needs no password"}
}

func (c *call) isTheSystems(line string) advice {
	dir := c.sandbox.imageWorkDir() // it is often root's
	inWorkDir := dir != "" && slashpath.Within(c.dir(), dir) && mentions(line,
		"cannot create", "cannot touch", "cannot remove", "cannot move", "unable to create", "could not lock", "couldn't open temporary", "errno 13", "eacces")
	// The first word may be the program that complains.
	switch {
	case !inWorkDir && !slices.ContainsFunc(pathsIn(line)[1:], inSystem):
		return advice{}
	case !c.sandbox.spec.WritableRoot:
		return advice{CauseNotRoot, "The code was refused a file of the system's, and cannot become root", "write in the working directory or the home folder" + installAtHome + c.orWritableRoot()}
	case c.asRoot():
		return advice{}
	}
	return advice{CauseNotRoot, "The code was refused a file that may be root's", "if so, run that command with sudo, which needs no password"}
}

// lacksPackage is for apt. A download that was denied has a hint of its own.
func (c *call) lacksPackage(line string) advice {
	const cause = "apt does not know that package"
	switch {
	case !c.sandbox.spec.WritableRoot || c.onHostImage():
		return c.cannotInstall(line)
	case c.network.HasDenial():
		return advice{}
	case len(c.sandbox.egress.policy().AllowHosts) == 0:
		return advice{CauseNoPackage, "The sandbox has no network, so " + cause, "work without it, or ask the operator for {Network.AllowHosts} @apt"}
	}
	updates := func(arg protocol.Text) bool {
		return mentions(string(arg), "apt-get ", "apt ") && mentions(string(arg), " update")
	}
	if slices.ContainsFunc(c.request.Argv, updates) {
		return advice{"", "Even after an update, " + cause, "check its name, and that the update reached its sources"}
	}
	return advice{"", "The lists of packages may be missing, since " + cause, "check its name, and run `apt-get update` first" + c.withSudo()}
}

func mentions(line string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(strings.ToLower(line), word) })
}
