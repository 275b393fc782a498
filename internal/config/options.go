package config

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/audit"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config/quantity"
)

//go:generate go test -run TestPythonKeywords -update

// Options hold all that an operator can say of a sandbox. Flags, a template of
// the config and a request to the private server each fill one, through its Table.
type Options struct {
	Backend, Runtime, Kernel string
	UnsafeEmulation          bool
	Cluster                  Cluster

	Spec         sable.Spec // without Limits, Requirements and Build, which FullSpec adds
	Limits       Limits
	Requirements []string // files
	Build        string   // a Dockerfile, or its folder

	NoAudit bool
	Audit   audit.Options

	ConfigFile, TemplateName string

	given  map[string]bool // the names of the options that were set, if only to false or to an empty list
	folder string          // the config's, if these are a template's
}

// Option is the one definition of an option. It is bound to a field of an Options, and is a pflag.Value.
type Option struct {
	Name    string // its flag, without the dashes
	Short   string // its one-letter flag, if any
	Plural  string // a second Python keyword, if any
	Key     string // in a template, such as "limits.memory"; empty if a template cannot set it
	Request string // in a request of /v1; empty if only an operator can set it
	Help    string // empty if it has no flag; a word in back quotes names the value
	// LocalHelp ends the help where the sandbox is not a server's, whose template has defaults of its own.
	LocalHelp string
	// ServerHelp ends the help in the manual, with the default of a limit that only a server holds.
	ServerHelp string
	// ServerOnly marks a limit that only a server holds.
	ServerOnly bool
	// Adds says that its values add to a template's. Otherwise they replace them.
	Adds bool
	Value

	// check, if not nil, is one that the library makes when a sandbox opens. A config makes it early, so that the error has a line.
	check func(text string) error
	body  *api.Quantity // a limit's field in a request
	owner *Options
}

// Table defines every option, in the order of the help. After changing it, run `go generate ./internal/config` and `make docs`.
func (o *Options) Table() []Option {
	spec, packages, network := &o.Spec, &o.Spec.Packages, &o.Spec.Network
	table := slices.Concat([]Option{
		{Name: "backend", Key: "backend", Value: one(&o.Backend, KindText, asIs),
			Help: "the back end's `name`"},
		{Name: "runtime", Key: "runtime", Value: one(&o.Runtime, KindText, asIs),
			Help: "the `runtime` for the docker back end, such as runsc, which it implies; or the RuntimeClass for kubernetes"},
		{Name: "kernel", Key: "kernel", Value: one(&o.Kernel, KindPath, o.hostPath),
			Help: "the kernel `file` for the firecracker and qemu back ends; it implies one of them (default one in /boot)"},
		{Name: "unsafe-emulation", Key: "unsafe_emulation", Value: onOff(&o.UnsafeEmulation),
			Help: "have --backend qemu emulate the processor, which is slow and no security boundary"},
		{Name: "isolation", Key: "isolation", Value: one((*string)(&spec.Isolation), KindText, asIs), check: checkLevel,
			Help: "the weakest `level` that will do: process, container, user-kernel, vm or hosted (default container)"},
		{Name: "image", Key: "image", Value: one(&spec.Image, KindText, asIs),
			Help: "an OCI `image`, a hosted back end's template, or host for this system's /usr (default host, where the back end can)"},
		{Name: "build", Key: "build", Value: one(&o.Build, KindPath, o.hostPath),
			Help: "in place of --image, build the Dockerfile at this `path`, or in that folder; it is cached until its files change"},
		{Name: "writable-root", Key: "writable_root", Request: "writable_root", Value: onOff(&spec.WritableRoot),
			Help: "make the whole root a private copy-on-write layer within --disk, with sudo, and the image's USER and WORKDIR"},
		{Name: "user", Short: "u", Key: "user", Request: "user", Value: one(&spec.User, KindText, asIs), check: checkUser,
			Help: "run the code as `USER[:GROUP]`, by name or number; any but user implies --writable-root"},
		{Name: "python", Key: "python", Value: one(&spec.Python, KindProgram, o.program),
			Help: "`path` of a venv, conda, uv or pyenv interpreter to use, read-only; not a pyenv shim"},

		{Name: "pip", Key: "packages.pip", Adds: true, Value: many(&packages.Pip, KindText, o.requirement), check: checkPip,
			Help: "give the code this Python `package`, such as pandas or 'numpy>=2'; it is installed once, and cached"},
		{Name: "requirements", Key: "packages.requirements", Adds: true, Value: many(&o.Requirements, KindPath, o.hostPath),
			Help: "give the code the Python packages that this `file` lists"},
		{Name: "npm", Key: "packages.npm", Adds: true, Value: many(&packages.NPM, KindText, asIs), check: checkNPM,
			Help: "give the code this npm `package`, such as lodash or zod@3"},
		{Name: "apt", Key: "packages.apt", Adds: true, Value: many(&packages.Apt, KindText, asIs), check: checkApt,
			Help: "add this Debian `package` to --image, such as jq; it is installed once, and cached"},
		{Name: "setup", Key: "setup", Adds: true, Value: many(&spec.Setup, KindText, asIs),
			Help: "change --image with this shell `command`, as root; it runs once, and its result is cached"},
		{Name: "script-deps", Key: "packages.script_deps", Value: onOff(&packages.ScriptDeps),
			Help: "also install what a script's inline metadata (PEP 723) asks for; for run and batch"},
		{Name: "package-host", Plural: "package_hosts", Key: "packages.allow_hosts", Adds: true, Value: many(&packages.AllowHosts, KindText, asIs), check: checkRule,
			Help: "let the installer, and not the code, reach `HOST[:PORT]` as well as the package index"},
	}, o.Limits.table(new(api.Limits)), []Option{
		{Name: "workspace", Key: "workspace", Value: one(&spec.Workspace, KindPath, o.hostPath),
			Help: "mount this `folder` read-write at /workspace (default empty scratch)"},
		{Name: "project", Key: "project", Value: one(&spec.Project, KindPath, o.hostPath),
			Help: "a workspace for a coding agent: work in this `folder` at its own path, with your toolchains, lasting caches, and limits that fit a build"},
		{Name: "no-toolchains", Key: "no_toolchains", Value: onOff(&spec.NoToolchains),
			Help: "show none of your toolchains or index settings, not even the interpreter of the workspace's venv"},
		{Name: "review", Value: onOff(&spec.Review),
			Help: "leave the workspace untouched, and keep the code's changes for 'sable changes'"},
		{Name: "volume", Short: "v", Plural: "volumes", Key: "volumes", Value: many(&spec.Mounts, KindMount, o.volume),
			Help: "mount `HOST:GUEST[:ro|:rw]`, read-only unless :rw is given"},
		{Name: "env", Short: "e", Key: "env", Request: "env", Adds: true, Value: variables(&spec.Env),
			Help: "set `KEY=VALUE` for the code; a bare KEY passes this shell's value"},
		{Name: "hide", Key: "hide", Adds: true, Value: many(&spec.Hide, KindText, asIs), check: checkGlob,
			Help: "entries of mounted folders that match this `glob` do not exist for the code, like .env and other credential files; !GLOB shows them"},
		{Name: "no-hide", Key: "no_hide", Value: onOff(&spec.NoHide),
			Help: "show credential files, such as .env, and the tokens in .npmrc and .git/config to the code"},
		{Name: "no-undo", Key: "no_undo", Value: onOff(&spec.NoUndo),
			Help: "keep no originals of what the code changes in host folders"},
		{Name: "undo-size", Key: "undo_size", Value: Size(&spec.UndoSize),
			Help: "the `size` in which 'sable changes undo' keeps originals; the oldest go first (default 10g)"},
		{Name: "unsafe-mounts", Key: "unsafe_mounts", Value: onOff(&spec.UnsafeMounts),
			Help: "allow mounting /, a whole home folder or SABLE_HOME, and writing to a mount inside a .git"},

		{Name: "allow-host", Plural: "allow_hosts", Key: "allow_hosts", Request: "allow_hosts", Value: many(&network.AllowHosts, KindText, asIs), check: checkRule,
			Help: "let the code reach `HOST[:PORT]`: a name, *.DOMAIN, an address, a CIDR, @pypi, @npm, @go, @crates, @maven, @apt or @github; no port means 80 and 443. @internet is every public host and port, and !CIDR takes a range away (default no network)"},
		{Name: "add-host", Plural: "add_hosts", Key: "add_hosts", Value: many(&network.AddHosts, KindText, asIs), check: checkPin,
			Help: "pin a name to an address, private ones included, as `NAME:IP`; the name still needs --allow-host"},
		{Name: "secret", Plural: "secrets", Key: "secrets", Value: many(&network.Secrets, KindText, asIs),
			Help: "`NAME@HOST[,header=HEADER]`: the code sees a placeholder in $NAME, which becomes this shell's $NAME in Authorization or HEADER on HTTPS requests to HOST"},
		{Name: "max-connections", Key: "max_connections", Value: Count(&network.MaxConnections),
			Help: "network connections open at once, at most 512 (default 128)"},
		{Name: "max-traffic", Key: "max_traffic", Value: Parsed(&network.MaxTraffic, KindSize, quantity.Traffic),
			Help: "network bytes sent and received, or unlimited (default 10g)"},

		{Name: "strict", Key: "strict", Value: onOff(&spec.Strict),
			Help: "refuse to start when nothing beyond the code's reach bounds a resource"},
		{Name: "accept-weakened", Key: "accept_weakened", Value: many(&spec.AcceptWeakened, KindText, asIs),
			Help: "with --strict, start even so if this `guard` is weakened"},

		{Name: "no-audit", Value: onOff(&o.NoAudit),
			Help: "record nothing in the audit log"},
		{Name: "audit-output-limit", Value: Parsed(&o.Audit.OutputLimit, KindSize, parseAuditLimit),
			Help: "how much of each stream the audit log keeps; also 0 or unlimited (default 1m)"},
		{Name: "audit-files", Value: onOff(&o.Audit.Files),
			Help: "also keep the contents of changed files, so that 'sable audit show' prints diffs"},

		{Name: "config", Value: one(&o.ConfigFile, KindPath, asIs),
			Help: "read templates from this `file` (default $SABLE_CONFIG, or none)"},
		{Name: "template", Request: "template", Value: one(&o.TemplateName, KindText, asIs),
			Help: "the config's template of this `name`, which other flags override (default \"default\")"},
	})
	for i := range table {
		table[i].owner = o
	}
	return table
}

// table defines the limits, and binds each to its field of a request's body too.
func (l *Limits) table(body *api.Limits) []Option {
	table := []Option{
		{Name: "memory", Short: "m", Value: Size(&l.Memory), body: &body.Memory,
			Help: "memory, with no swap", LocalHelp: " (default 512m)"},
		{Name: "cpus", Value: Parsed(&l.CPUs, KindNumber, quantity.Number), body: &body.CPUs,
			Help: "CPUs", LocalHelp: " (default 1)"},
		{Name: "pids-limit", Value: Count(&l.Pids), body: &body.PidsLimit,
			Help: "processes and threads", LocalHelp: " (default 512)"},
		{Name: "ulimit", Value: Parsed(&l.OpenFiles, KindUlimit, quantity.Ulimit), body: &body.Ulimit,
			Help: "open files for each process", LocalHelp: " (default 1024)"},
		{Name: "timeout", Value: Timeout(&l.Timeout), body: &body.Timeout,
			Help: "wall time for each call; a bare number is seconds; or unlimited", LocalHelp: " (default 30s)"},
		{Name: "cpu-time", Value: Time(&l.CPUTime), body: &body.CPUTime,
			Help: "CPU time for each call", LocalHelp: " (default no cap)"},
		{Name: "disk", Value: Size(&l.Disk), body: &body.Disk,
			Help: "scratch space", LocalHelp: ", and growth of writable mounts (default half of --memory)"},
		{Name: "output-limit", Value: Size(&l.Output), body: &body.OutputLimit,
			Help: "output kept for each stream in a result", LocalHelp: " (default 1m)"},
		{Name: "max-timeout", Value: Timeout(&l.MaxTimeout), body: &body.MaxTimeout,
			Help: "the longest timeout that a model's call may ask for; or unlimited", LocalHelp: " (default 10m)"},
		{Name: "idle-timeout", ServerOnly: true, Value: Time(&l.IdleTimeout), body: &body.IdleTimeout,
			Help: "end the sandbox after this long with no request", ServerHelp: "; a background command is not a request (default 15m)"},
		{Name: "lifetime", ServerOnly: true, Value: Time(&l.Lifetime), body: &body.Lifetime,
			Help: "end the sandbox this long from now", ServerHelp: ", unless it is extended (default 4h)"},
		{Name: "max-lifetime", ServerOnly: true, Value: Time(&l.MaxLifetime), body: &body.MaxLifetime,
			ServerHelp: "no extension reaches further than this from the sandbox's creation (default lifetime if that is set, else 24h)"},
	}
	for i, option := range table {
		table[i].Key = "limits." + option.Keyword()
		table[i].Request = table[i].Key
	}
	return table
}

// Keyword is the option's name in Python, and in a request to the private server.
func (option Option) Keyword() string { return strings.ReplaceAll(option.Name, "-", "_") }

// Set takes the option's value, or one more item of its list.
func (option Option) Set(text string) error {
	option.markGiven()
	return option.Value.Set(text)
}

func (option Option) markGiven() {
	if option.owner.given == nil {
		option.owner.given = map[string]bool{}
	}
	option.owner.given[option.Name] = true
}

func checkUser(user string) error { return sable.CheckUser(user, true) }

// SetRoot takes the user and the writable root of a request to the private server, as if they were among its options.
func (o *Options) SetRoot(r *Request) {
	for _, option := range o.Table() {
		switch {
		case option.Name == "user" && r.User != "":
			o.Spec.User = r.User
		case option.Name == "writable-root" && r.WritableRoot != nil:
			o.Spec.WritableRoot = *r.WritableRoot
		default:
			continue
		}
		option.markGiven()
	}
}

// Given reports whether the option of that name was set.
func (o *Options) Given(name string) bool { return o.given[name] }

// Over returns the template's options, with those that o was given in their place.
func (o *Options) Over(t *Template) *Options {
	merged, own := t.Options, o.Table()
	merged.given = o.given
	for i, option := range merged.Table() {
		switch {
		case !o.Given(option.Name):
		case option.Adds:
			option.add(own[i].field)
		default:
			option.field.Set(own[i].field)
		}
	}
	if o.Given("user") && !o.Given("writable-root") && !sable.IsUsualUser(o.Spec.User) {
		merged.Spec.WritableRoot = true
	} else if o.Given("writable-root") && !o.Spec.WritableRoot && !o.Given("user") {
		merged.Spec.User = ""
	}
	// Both say what the image is, so a flag replaces either.
	if o.Given("image") && !o.Given("build") {
		merged.Build = ""
	} else if o.Given("build") && !o.Given("image") {
		merged.Spec.Image = ""
	}
	// Both name the one folder, so a flag replaces either.
	if o.Given("project") && !o.Given("workspace") {
		merged.Spec.Workspace = ""
	} else if o.Given("workspace") && !o.Given("project") {
		merged.Spec.Project = ""
	}
	if network := &merged.Spec.Network; o.Given("allow-host") && !o.Given("secret") {
		network.Secrets = Reachable(network.Secrets, network.AllowHosts)
	}
	return &merged
}

// FullSpec returns what the library takes. The requirements files are read now and
// not at each start, since the code may be able to change them.
func (o *Options) FullSpec() (sable.Spec, error) {
	spec := o.Spec
	spec.Limits = o.FullLimits().Limits
	err := spec.AddRequirements(o.Requirements...)
	if err == nil && o.Build != "" {
		spec.Build, err = dockerfileAt(o.Build)
	}
	return spec, err
}

// FullLimits returns the limits, with a project's defaults if there is one.
func (o *Options) FullLimits() Limits {
	l := o.Limits
	if o.Spec.Project != "" {
		l.Limits = l.ForProject()
	}
	return l
}

// Decode sets the options of a request to the private server, which names each by its Python keyword.
func (o *Options) Decode(fields map[string]json.RawMessage) error {
	table := o.Table()
	for _, keyword := range sortedKeys(fields) {
		i := slices.IndexFunc(table, func(option Option) bool {
			return !option.ServerOnly && keyword != "" && (keyword == option.Keyword() || keyword == option.Plural)
		})
		if i < 0 {
			return errdefs.Invalidf("there is no option %.40q; use the name of a flag of `sable run`, with underscores", keyword)
		}
		texts, err := table[i].fromJSON(fields[keyword])
		if err != nil {
			return errdefs.Invalidf("%s: %w", keyword, err)
		}
		for _, text := range texts {
			if err := table[i].Set(text); err != nil {
				return errdefs.Invalidf("%s is %.100q: %w", keyword, text, err)
			}
		}
	}
	return nil
}
