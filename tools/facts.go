package tools

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/config/quantity"
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

// facts are what descriptions say of a sandbox.
type facts struct {
	policy *sable.Policy
	// found holds the programs and the Python modules that there are, each with
	// its version or "".
	found map[string]string
	// tool is the name of the one that is being described.
	tool string
}

// What a model is likely to reach for.
var (
	modules  = strings.Fields("numpy pandas polars scipy sklearn statsmodels sympy matplotlib seaborn plotly altair bokeh PIL openpyxl pyarrow duckdb requests bs4 pip")
	programs = strings.Fields("python3 python pip node npm git curl jq gcc make uv poetry conda pnpm yarn go cargo java mvn gradle")
)

// probeScript prints a line for each thing that it finds: the name, and perhaps a version.
const probeScript = `# Sable finds what to say in the descriptions of its tools.
for program in %s; do command -v "$program" >/dev/null && echo "$program"; done
command -v bash >/dev/null && bash -c 'echo Bash "${BASH_VERSION%%%%[!0-9.]*}"'
version=$(node --version) && echo Node.js "$version"
"$0" -c '
import sys
from importlib.util import find_spec
print("Python %%d.%%d.%%d" %% sys.version_info[:3])
for name in sys.argv[1:]:
    if find_spec(name): print("module:" + name)
' %s
exit 0`

func probe(ctx context.Context, sandbox *sable.Sandbox) (*facts, error) {
	f := &facts{policy: sandbox.Policy(), found: map[string]string{}}
	script := fmt.Sprintf(probeScript, strings.Join(programs, " "), strings.Join(modules, " "))
	result, err := sandbox.Exec(ctx, sable.Command{
		Argv: []string{"/bin/sh", "-c", script, cmp.Or(f.policy.Python, "python3")},
		// Python would import from the workspace, were it the working directory.
		Options: sable.Options{Dir: "/usr", Timeout: time.Minute, CPUTime: time.Minute, SkipEarlier: true},
	})
	if err != nil {
		return nil, fmt.Errorf("finding the sandbox's interpreters: %w", err)
	}
	// With no shell, or under limits too tight for the script, an absence proves nothing.
	if result.Stdout == "" || len(result.LimitsHit) > 0 {
		f.found = nil
		return f, nil
	}
	// Only names of ours and digits get into a description, whatever the sandbox printed.
	for line := range strings.Lines(result.Stdout) {
		name, version, _ := strings.Cut(strings.TrimSpace(line), " ")
		version = strings.TrimPrefix(version, "v")
		if len(version) > 16 || strings.Trim(version, "0123456789.") != "" {
			version = ""
		}
		f.found[name] = version
	}
	return f, nil
}

func (f *facts) has(name string) bool {
	_, ok := f.found[name]
	return ok
}

func (f *facts) version(name string) string {
	switch {
	case f.found == nil:
		return ""
	case !f.has(name):
		return name + " is not available in this sandbox, so do not use this tool."
	}
	return "It is " + strings.TrimSpace(name+" "+f.found[name]) + "."
}

// among names those of names that were found.
func (f *facts) among(label, prefix string, names []string) string {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !f.has(prefix + name) })
	if len(names) == 0 {
		return ""
	}
	return label + " include " + strings.Join(names, ", ") + "."
}

func (f *facts) python() string {
	install := ""
	if f.has("module:pip") && len(f.hosts()) > 0 {
		install = "`%pip install` works if the network reaches the index."
	}
	return sentences(f.version("Python"), f.among("Its packages", "module:", modules), added(f.policy.Packages.Pip), install)
}

func (f *facts) node() string { return sentences(f.version("Node.js"), added(f.policy.Packages.NPM)) }

// added names the packages that the operator asked for.
func added(packages []string) string {
	if len(packages) == 0 {
		return ""
	}
	return "Installed for this work: " + list(packages, 200) + "."
}

func (f *facts) shell() string {
	python := ""
	if f.has("python3") && !f.has("python") {
		python = "There is no `python`; use `python3`."
	}
	return sentences(f.version("Bash"), f.among("Its programs", "", programs), python)
}

// surroundings is for every tool that runs code. Only the one that a model is likeliest to use says it all.
func (f *facts) surroundings() string {
	main := "execute_python"
	if f.policy.Project != nil || f.found != nil && !f.has("Python") {
		main = "run_command"
	}
	if f.tool == main {
		return sentences(f.limits(), f.network(), f.files(), f.root(), f.project())
	} else if len(f.hosts()) == 0 {
		return "There is no network. Limits and files are as in " + main + "."
	}
	return "Limits, network and files are as in " + main + "."
}

func (f *facts) limits() string {
	l := f.policy.Limits
	each := l.Timeout.String() + " for each call"
	if l.Timeout == sable.Unlimited {
		each = "no timeout"
	} else if l.MaxTimeout > l.Timeout {
		each += " unless you give a timeout (at most " + quantity.FormatTime(l.MaxTimeout) + ")"
	}
	if l.CPUTime > 0 && l.CPUTime != sable.Unlimited {
		each += fmt.Sprintf(", %s of CPU time in each", l.CPUTime)
	}
	return fmt.Sprintf("Limits: %s, %s of memory, %g CPU, %d processes and threads, %s of disk.",
		each, bytesize.Format(l.Memory), l.CPUs, l.Pids, bytesize.Format(l.Disk))
}

func (f *facts) hosts() []string { return f.policy.Network.AllowHosts }

func (f *facts) network() string {
	if len(f.hosts()) == 0 {
		return "There is no network access, so nothing can be downloaded."
	}
	const room = 300
	var hosts, excepted []string
	for _, rule := range f.hosts() {
		switch port, wide := strings.CutPrefix(rule, egress.Internet); {
		case egress.IsException(rule):
			excepted = append(excepted, rule[1:])
		case wide: // first, so that it is never left out
			hosts = slices.Insert(hosts, 0, "the public internet"+strings.Replace(port, ":", " on port ", 1))
		default:
			hosts = append(hosts, rule)
		}
	}
	if len(strings.Join(hosts, ", ")) > room {
		hosts = egress.Shorten(hosts)
	}
	text := "The network reaches only " + list(hosts, room) + "."
	if len(excepted) > 0 {
		text += " It does not reach " + list(excepted, room/3) + "."
	}
	var secrets []string
	for _, secret := range f.policy.Network.Secrets {
		name, rest, _ := strings.Cut(secret, "@")
		host, header, named := strings.Cut(rest, ",header=")
		if named {
			host += " (in " + header + ")"
		}
		secrets = append(secrets, "$"+name+" for "+host)
	}
	if len(secrets) > 0 {
		text += " These stand for credentials in the Authorization header over HTTPS: " + list(secrets, room) + "."
	}
	return text
}

func (f *facts) files() string {
	var mounts []string
	for _, m := range f.policy.Mounts {
		mode := " (read-only)"
		if m.Guest == protocol.Workspace && f.policy.Review != "" {
			mode = " (writable; the user reviews your changes before they reach the real folder, and you cannot apply them)"
		} else if m.Writable {
			mode = " (writable; changes reach the real files at once)"
		}
		mounts = append(mounts, termsafe.Line(m.Guest, 200)+mode)
	}
	text := "All tools start in the working directory " + f.workDir() + "."
	if alias := termsafe.Line(f.policy.WorkspaceAlias, 200); alias != "" && f.policy.Project != nil {
		text = "All tools start in the working directory " + alias + ", the user's project, which is also at " + protocol.Workspace + "."
	} else if alias != "" && f.policy.WorkDir == "" {
		text += " It is also at " + alias + ", its path on the user's machine."
	}
	if len(mounts) > 0 {
		text += " Mounted from the user's machine: " + list(mounts, 350) + "."
	}
	return text
}

func (f *facts) workDir() string {
	return termsafe.Line(cmp.Or(f.policy.WorkDir, protocol.Workspace), 200)
}

// root says what a writable root allows.
func (f *facts) root() string {
	switch name, _, _ := strings.Cut(f.policy.User, ":"); {
	case !f.policy.WritableRoot:
		return ""
	case name == "root" || name == "0":
		return "You are root, and the whole system is writable within the disk limit."
	}
	return "You have sudo, file tools take user root, and the whole system is writable within the disk limit."
}

// parameters returns those of t's that the sandbox has a use for, with its own working directory.
func (f *facts) parameters(t *tool) (all []parameter) {
	for _, p := range t.parameters {
		p.description = strings.Replace(p.description, protocol.Workspace, f.workDir(), 1)
		if !p.ofRoot || f.policy.WritableRoot {
			all = append(all, p)
		}
	}
	return all
}

// hiding says what a model will not find in the user's folders.
func (f *facts) hiding() string {
	if names := f.hidden(); names != "" && len(f.policy.Mounts) > 0 {
		return "The user's folders are filtered, for all tools. Hidden there: " + names + ". They do not exist for you, or have their committed content if git tracks them."
	}
	return ""
}

// holding says which changes do not reach the user's folders.
func (f *facts) holding() string {
	if !slices.ContainsFunc(f.policy.Mounts, func(m sable.Mount) bool { return m.Writable }) {
		return ""
	}
	return "Git works in the user's folders, but changes to its config and hooks stay in the sandbox. " +
		"Changes to hidden files, and to those that the user's tools run unasked (.envrc, .vscode), are held until the user applies them."
}

// hidden sums up the usual globs, and names the operator's own.
func (f *facts) hidden() string {
	var hides, shows []string
	own := f.policy.Hide
	if usual := policy.DefaultHide(); len(own) >= len(usual) && slices.Equal(own[:len(usual)], usual) {
		hides, own = []string{"credential files (.env, .netrc, SSH keys and the like, but not .env.example)"}, own[len(usual):]
	}
	for _, glob := range own {
		if lifted, ok := strings.CutPrefix(glob, "!"); ok {
			shows = append(shows, lifted)
		} else {
			hides = append(hides, glob)
		}
	}
	text := list(hides, 200)
	if text != "" && len(shows) > 0 {
		text += "; except " + list(shows, 100)
	}
	return text
}

func (f *facts) project() string {
	p := f.policy.Project
	if p == nil {
		return ""
	}
	var all []string
	if p.Venv != "" {
		all = append(all, "The project's environment "+termsafe.Line(path.Base(p.Venv), 80)+" is active.")
	}
	if len(f.policy.Toolchains) > 0 {
		all = append(all, "The user's toolchains are on PATH, read-only, so install packages into the project.")
	}
	if p.Caches {
		all = append(all, "Download and build caches last between sessions.")
	}
	if len(p.LeftOut) > 0 {
		all = append(all, "Note: "+termsafe.Line(strings.Join(p.LeftOut, "; "), 300)+".")
	}
	return sentences(all...)
}

// list joins the items that fit in about room bytes, and counts the rest.
func list(items []string, room int) string {
	var shown []string
	for i, item := range items {
		item = termsafe.Line(item, 350)
		room -= len(item) + len(", ")
		if room < 0 && i > 0 {
			return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), len(items)-i)
		}
		shown = append(shown, item)
	}
	return strings.Join(shown, ", ")
}

func sentences(all ...string) string {
	return strings.Join(slices.DeleteFunc(all, func(s string) bool { return s == "" }), " ")
}
