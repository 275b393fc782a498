package sable

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/protocol"
)

// Some failures show only in what the code prints. This is the one place that matches its wording, and only for a hint.

// advice is a hint in its parts. The zero value says nothing.
type advice struct {
	code   Cause
	cause  string
	remedy errdefs.Text
}

// symptom is a kind of line that programs print when the sandbox is in their way.
type symptom struct {
	words []string // in lower case; a line has one of them, or starts with one that follows a line end
	// sure says that the words leave no doubt, so they count even where a pipe or a later command has made the call a success.
	sure    bool
	explain func(c *call, line string) advice
}

// symptoms has the causes before what they may lead to.
var symptoms = []symptom{
	{explain: (*call).diskSeemsFull, sure: true, words: []string{"\ne: you don't have enough free space"}},
	{explain: (*call).cannotInstall, sure: true, words: []string{
		"\ne: unable to acquire the dpkg", "\ne: list directory /var/lib/apt", "\ne: unable to lock directory", "\ne: could not open lock file",
		"\ndpkg: error: requested operation requires superuser", "\ndpkg: error: unable to access the dpkg database",
		"\ne: unable to determine a suitable packaging system", "\ne: error reading the cpu table",
	}},
	{explain: (*call).cannotInstall, words: []string{"with superuser privileges", "requires superuser privileges", "\nerror: unable to lock database", "\nerror: unable to open log"}},
	{explain: (*call).lacksSudo, sure: true, words: []string{"\nsudo: the \"no new privileges\""}},
	{explain: (*call).lacksSudo, words: []string{"\nsudo: ", " sudo: command not found", " sudo: not found"}},
	{explain: (*call).needsRoot, words: []string{"\nsu: authentication fail", "\nsu: must be", "must be superuser", "only root may", "\nuseradd: permission denied", "\ngroupadd: permission denied"}},
	{explain: (*call).cannotChown, words: []string{"\nchown: ", "\nchgrp: "}},
	{explain: (*call).lacksPackage, words: []string{"\ne: unable to locate package", "has no installation candidate"}},
	{explain: (*call).hasCarriageReturns, sure: true, words: []string{`: $'\r': command not found`}},
	{explain: (*call).hasCarriageReturns, words: []string{
		`\r': command not found`, `\r': no such file`, `\r’: no such file`, `\r''`, "^m: bad interpreter", "\r: invalid option", "\r: not found",
	}},
	{explain: (*call).lacksInterpreter, words: []string{"cannot execute: required file not found", "bad interpreter"}},
	{explain: (*call).diskSeemsFull, words: []string{"no space left on device"}},
	{explain: (*call).filesSeemUsedUp, words: []string{"too many open files"}},
	{explain: (*call).processesSeemUsedUp, words: []string{"fork: retry: resource temporarily", "cannot fork", "can't start new thread", "unable to create native thread"}},
	{explain: (*call).heapIsFull, words: []string{"javascript heap out of memory", "outofmemoryerror: java heap space"}},
	{explain: (*call).pythonIsManaged, words: []string{"externally-managed-environment", "is externally managed"}},
	{explain: (*call).isReadOnly, words: []string{"read-only file system"}},
	{explain: (*call).isTheSystems, words: []string{"permission denied"}},
	{explain: (*call).hasNoRoute, words: []string{"network is unreachable", "no route to host", "connect enetunreach", "connect ehostunreach"}},
	{explain: (*call).wasRefused, words: []string{"connection refused", "connect econnrefused", "failed to connect to"}},
	{explain: (*call).hasNoServices, words: []string{"has not been booted with systemd", "cannot connect to the docker daemon", "failed to connect to the docker api"}},
	{explain: (*call).lacksHiddenFile, words: []string{"no such file", ": not found"}},
	{explain: (*call).lacksPythonModule, words: []string{"no module named "}},
	{explain: (*call).lacksNodeModule, words: []string{"cannot find module '", "cannot find package '"}},
	{explain: (*call).lacksCommand, words: []string{": command not found", ": not found"}},
	{explain: (*call).lacksInput, words: []string{"eof when reading a line"}},
}

// readOutput returns the advice for the first symptom that the end of the output shows.
func (c *call) readOutput(r *Result) advice {
	const ofErrors, ofOutput = 8 << 10, 1 << 10
	tail := func(text string, n int) string { return "\n" + text[max(len(text)-n, 0):] }
	text := tail(r.Stderr, ofErrors)
	if r.Error != nil {
		text += tail(r.Error.Value, ofErrors)
	} else if r.Stderr == "" { // as after 2>&1, or on a terminal
		text = tail(r.Stdout, ofOutput)
	}
	lower := strings.ToLower(text)
	for _, s := range symptoms {
		shows := func(text string) bool {
			return slices.ContainsFunc(s.words, func(word string) bool { return strings.Contains(text, word) })
		}
		if r.Status == StatusOK && !s.sure || !shows(lower) {
			continue
		}
		for line := range strings.Lines(text) {
			if !shows("\n" + strings.ToLower(line)) {
				continue
			}
			if a := s.explain(c, strings.TrimSpace(line)); a != (advice{}) {
				return a
			}
		}
	}
	return advice{}
}

// pathsIn returns the words of a line that could be paths.
func pathsIn(line string) []string {
	words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t:,()'\"`‘’", r) })
	return words[:min(len(words), 32)]
}

func inSystem(file string) bool {
	system := []string{"/usr", "/etc", "/opt", "/srv", "/var/lib", "/var/cache", "/var/log", "/bin", "/sbin", "/lib", "/root"}
	return slices.ContainsFunc(system, func(dir string) bool { return slashpath.Within(file, dir) })
}

// reaches reports whether the code can fetch from a public index, or has been given another in a variable.
func (c *call) reaches(index string, variables ...string) bool {
	return c.sandbox.egress.gateway.Allows(index) ||
		len(c.sandbox.egress.policy().AllowHosts) > 0 && slices.ContainsFunc(variables, func(name string) bool { return c.sandbox.env[name] != "" })
}

func (c *call) reachesPyPI() bool { return c.reaches("pypi.org", "PIP_INDEX_URL") }
func (c *call) reachesNPM() bool {
	return c.reaches("registry.npmjs.org", "npm_config_registry", "NPM_CONFIG_REGISTRY")
}

func (c *call) lacksCommand(line string) advice {
	// Only a POSIX shell says just "not found", after the line's number.
	if before, _, _ := strings.Cut(line, ": not found"); before != line && !strings.Contains(before, "sh: ") {
		return advice{}
	}
	if c.sandbox.spec.WritableRoot && !c.onHostImage() {
		return advice{"", "A command is not on PATH", "check its name, or install it with the system's package manager" + c.withSudo()}
	}
	return advice{"", "A command is not on PATH, and system packages cannot be installed", "check its name, " + c.getProgram()}
}

func (c *call) lacksPythonModule(line string) advice {
	_, name, _ := strings.Cut(line, "odule named ")
	const cause = "Python did not find a module"
	switch {
	case strings.Contains(name, "."): // its package is there
		return advice{}
	case c.reachesPyPI():
		return advice{"", cause, "if it is not your own, get its package with `pip install`"}
	case !c.sandbox.can.Network:
		return advice{"", cause + ", and nothing can be downloaded", "if it is not your own, work without it or ask the operator for a {Python} that has it"}
	}
	return advice{"", cause + ", and PyPI is not an allowed host", "if it is not your own, work without it or ask the operator for {Packages.Pip} or {Network.AllowHosts} @pypi"}
}

func (c *call) lacksNodeModule(line string) advice {
	const cause = "Node did not find a package"
	switch {
	case strings.Contains(line, "module '.") || strings.Contains(line, "module '/"): // a file
		return advice{}
	case c.reachesNPM():
		return advice{"", cause, "get it with `npm install`, without -g"}
	case !c.sandbox.can.Network:
		return advice{"", cause + ", and nothing can be downloaded", "work without it, or ask the user to install it in the workspace"}
	}
	return advice{"", cause + ", and npm's registry is not an allowed host", "work without it, or ask the operator for {Packages.NPM} or {Network.AllowHosts} @npm"}
}

func (c *call) pythonIsManaged(string) advice {
	if c.sandbox.spec.WritableRoot {
		return advice{"", "The system's Python is marked as its package manager's", "use plain `pip install`, or make a venv"}
	}
	return advice{"", "The system's Python is read-only", "use plain `pip install`, which writes to ~/.local, or make a venv"}
}

func (c *call) isReadOnly(line string) advice {
	remedy := errdefs.Text("write in the working directory, /tmp or the home folder")
	if m, _ := c.sandbox.mountOf(protocol.Workspace); m != nil && !m.Writable {
		remedy = "write in /tmp or the home folder"
	}
	words := pathsIn(line)
	if !slices.ContainsFunc(words, path.IsAbs) {
		words = []string{c.dir()}
	}
	for _, word := range slices.DeleteFunc(words, func(word string) bool { return !path.IsAbs(word) }) {
		switch m, _ := c.sandbox.mountOf(word); {
		case m != nil && m.Sealed || c.sandbox.plan.Python != nil && slashpath.Within(word, path.Dir(path.Dir(c.sandbox.plan.Python.Path))) && !inSystem(word):
			return advice{"", "The code tried to change installed packages, which are read-only", "use pip or npm themselves, which keep their changes elsewhere, or make a new venv"}
		case m != nil && !m.Writable && !m.Public:
			return advice{"", "The code tried to change " + termsafe.Line(m.Guest, 200) + ", which is mounted read-only", "work on a copy in /tmp, or ask the operator to mount it writable"}
		}
	}
	switch {
	case !slices.ContainsFunc(pathsIn(line), inSystem):
	case !c.sandbox.spec.WritableRoot:
		return advice{CauseNotRoot, "The code tried to change a read-only path", remedy + installAtHome + c.orWritableRoot()}
	case c.onHostImage():
		return advice{CauseNotRoot, "That part of the host image stays read-only", remedy + ", or ask the operator for an {Image}, such as debian"}
	}
	return advice{"", "The code tried to change a read-only path", remedy}
}

func (c *call) lacksHiddenFile(line string) advice {
	for _, word := range pathsIn(line) {
		if !path.IsAbs(word) {
			word = c.dir() + "/" + word
		}
		if c.sandbox.hides(word) {
			return advice{CauseHidden, "A file was not found, and " + hiddenCause, hiddenRemedy}
		}
	}
	return advice{}
}

// dir is the folder in which the call began.
func (c *call) dir() string { return string(c.request.Dir) }

func (c *call) hasCarriageReturns(string) advice {
	return advice{CauseLineEnds, "A script seems to have Windows line ends (CRLF), which a shell reads as part of each line", `convert it, as with sed -i 's/\r$//' FILE`}
}

func (c *call) lacksInterpreter(string) advice {
	return advice{"", "The interpreter that a program names is missing, or its #! line has a Windows line end (CRLF)", "look at that line with `head -1 FILE | cat -A`, and correct it"}
}

func (c *call) diskSeemsFull(string) advice {
	return advice{CauseLimit, "The code seems to have reached its disk limit of " + bytesize.Format(c.sandbox.spec.Limits.Disk), useLessDisk}
}

func (c *call) filesSeemUsedUp(string) advice {
	cause := fmt.Sprintf("The code seems to have reached its limit of %d open files", c.sandbox.spec.Limits.OpenFiles)
	return advice{CauseLimit, cause, "close each file when done with it, or ask the operator for a larger {Limits.OpenFiles}"}
}

func (c *call) processesSeemUsedUp(string) advice {
	return advice{CauseLimit, fmt.Sprintf("The code seems to have reached its limit of %d processes and threads", c.sandbox.spec.Limits.Pids), useFewerProcesses}
}

func (c *call) heapIsFull(string) advice {
	return advice{CauseLimit, "A runtime has filled its heap, whose default size follows the memory limit of " + bytesize.Format(c.sandbox.spec.Limits.Memory), useLessMemory}
}

// hasNoRoute and wasRefused leave a dial that was seen to its denial.
func (c *call) hasNoRoute(string) advice {
	if c.network.HasDenial() {
		return advice{}
	}
	return advice{"", "The code dialled an address to which the sandbox has no route", "do not retry, and use an allowed host by its name or work without the network"}
}

func (c *call) wasRefused(line string) advice {
	unused := slices.IndexFunc(c.network.Entries, egress.Decision.IsLookup)
	switch {
	case unused >= 0 && c.network.HasDenial():
		return advice{code: CausePortNotAllowed}
	case unused >= 0:
		lookup := c.network.Entries[unused]
		return advice{CausePortNotAllowed, fmt.Sprintf("A connection was refused, and %s is only %s", lookup.Host, lookup.Reason), "do not retry another port, and ask the operator for {Network.AllowHosts} HOST:PORT"}
	case c.sandbox.can.Network && len(c.network.Entries) == 0 && (strings.Contains(line, "localhost") || strings.Contains(line, "127.0.0.1")):
		return advice{"", "Nothing listens on that port of localhost, which is the sandbox and not the user's machine", "start the server and wait for it, or for one of the user's, ask the operator for {Network.AllowHosts} 127.0.0.1:PORT"}
	}
	return advice{}
}

func (c *call) hasNoServices(string) advice {
	return advice{"", "The sandbox has no service manager and no Docker daemon", "start the program itself, in the background"}
}

func (c *call) lacksInput(string) advice {
	if c.request.Stdin && c.request.Cell == nil {
		return advice{}
	}
	return advice{"", "The code asked for input, and nobody can type any", "put the values in the code or in a file"}
}
