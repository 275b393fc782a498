package sable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/project"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/journal"
)

// ForProject fills in the limits that are zero with those that fit a build on this machine: half of its memory, all of its
// processors, up to 20 GiB of disk, and ten minutes for each call.
func (l Limits) ForProject() Limits {
	room := project.BuildRoom()
	l.Memory, l.Disk, l.CPUs = cmp.Or(l.Memory, room.Memory), cmp.Or(l.Disk, room.Disk), cmp.Or(l.CPUs, float64(room.CPUs))
	l.Pids, l.OpenFiles, l.Timeout = cmp.Or(l.Pids, room.Pids), cmp.Or(l.OpenFiles, room.OpenFiles), l.timeoutOr(10*time.Minute)
	return l
}

// expandProject gives a spec the workspace and the limits that its Project stands for.
func (spec *Spec) expandProject() error {
	if spec.Project == "" {
		return nil
	}
	if spec.Workspace != "" && spec.Workspace != spec.Project {
		return errdefs.Invalidf("{Project} and {Workspace} both name the folder at /workspace; leave one of them out")
	}
	spec.Workspace, spec.Limits = spec.Project, spec.Limits.ForProject()
	return nil
}

// planEnvironment adds to plan what the workspace needs of the host's software.
func (spec *Spec) planEnvironment(plan *backend.Plan, state string) (err error) {
	plan.Environment = &project.Environment{}
	if workspace, ok := workspaceOf(plan); ok && spec.Workspace != "" {
		if spec.Project != "" && !workspace.Dir {
			return errdefs.Invalidf("{Project} %q is not a folder; name the project's folder", spec.Project)
		}
		request := project.Request{
			Workspace: workspace, Named: spec.Workspace, Mounts: plan.Mounts, State: state,
			Toolchains: spec.Project != "", SystemOnly: !spec.isPersonal(),
		}
		// A layer of packages is made for the image's interpreter.
		if spec.choosesPython() {
			request.Without = append(request.Without, project.Python)
		}
		if len(spec.Packages.NPM) > 0 {
			request.Without = append(request.Without, project.Node)
		}
		if plan.Environment, err = project.Find(request); err != nil {
			return err
		}
	}
	plan.Installed = plan.Environment.Installed.Beside(plan.Python, plan.Mounts)
	return nil
}

// isPersonal reports whether the sandbox may have this user's toolchains, settings and identity.
func (spec *Spec) isPersonal() bool { return !spec.NoToolchains && journal.IsLocal(spec.Tenant) }

func (spec *Spec) choosesPython() bool { return spec.Python != "" || len(spec.Packages.Pip) > 0 }

func workspaceOf(plan *backend.Plan) (mounts.Mount, bool) {
	i := slices.IndexFunc(plan.Mounts, func(m mounts.Mount) bool { return m.Guest == protocol.Workspace })
	if i < 0 {
		return mounts.Mount{}, false
	}
	return plan.Mounts[i], true
}

// fitProject leaves out of plan what a back end cannot give, and adds the project's cache if it can bind one. The caller releases that.
func fitProject(ctx context.Context, spec *Spec, can backend.Capabilities, plan *backend.Plan) (*project.Cache, error) {
	if plan.Image != backend.HostImage {
		plan.Installed = mounts.Installed{}
	}
	binds := can.HostImage && can.Paths && Level(can.Level) != LevelVM
	taken := slices.ContainsFunc(plan.Mounts, func(m mounts.Mount) bool { return overlaps(m, protocol.Home+project.CacheFolder) })
	if spec.Project == "" || !binds || taken {
		return nil, nil
	}
	workspace, _ := workspaceOf(plan)
	cache, err := project.OpenCache(ctx, workspace, spec.Tenant, plan.Image)
	if err == nil {
		plan.Mounts = append(slices.Clip(plan.Mounts), cache.Mount) // last, so that the others keep their numbers
	}
	return cache, err
}

// plannedMounts returns the sandbox's mounts without the cache, which its back end's start has added.
func (s *Sandbox) plannedMounts() []mounts.Mount {
	if s.cache == nil {
		return s.plan.Mounts
	}
	return slices.DeleteFunc(slices.Clone(s.plan.Mounts), func(m mounts.Mount) bool { return m.Guest == s.cache.Mount.Guest })
}

// overlaps reports whether a mount, at either of its paths, holds a guest path or lies in it.
func overlaps(m mounts.Mount, guest string) bool {
	return slices.ContainsFunc([]string{m.Guest, m.Alias}, func(at string) bool {
		return at != "" && (slashpath.Within(at, guest) || slashpath.Within(guest, at))
	})
}

// environment returns what the sandbox has of the host's software.
func (s *Sandbox) environment() *project.Environment {
	if s.isolation.Image != backend.HostImage || s.plan.Environment == nil {
		return &project.Environment{}
	}
	return s.plan.Environment
}

func (s *Sandbox) projectSettings() *project.Settings {
	if s.settings == nil {
		home := strings.TrimSuffix(string(s.account.Home), "/")
		s.settings = project.NewSettings(home, s.info.Home)
		// Git before 2.32 does not know GIT_CONFIG_SYSTEM.
		s.settings.Files[home+"/.config/git/config"] = s.includeGitDefaults()
		if s.spec.Network.mayReach() {
			s.settings.AddNetwork(home, s.spec.isPersonal())
		}
	}
	return s.settings
}

// venv returns the path of the project's active venv or conda environment, or "".
func (s *Sandbox) venv() string {
	if rel := s.environment().Venv; rel != "" && s.spec.Project != "" && !s.spec.choosesPython() {
		return path.Join(s.workRoot(), rel)
	}
	return ""
}

// setProjectEnv turns the defaults for a snippet into those for a build.
func (s *Sandbox) setProjectEnv(env map[string]string) {
	found, settings := s.environment(), s.projectSettings()
	delete(env, "PYTHONDONTWRITEBYTECODE")
	if string(s.account.Home) == s.info.Home { // its .npmrc has the prefix
		delete(env, "NPM_CONFIG_PREFIX")
	}
	for _, name := range slices.Concat(threadVariables, []string{"GOMAXPROCS", "CARGO_BUILD_JOBS"}) {
		if env[name] = strconv.Itoa(threads(s.plan.CPUs)); threads(s.plan.CPUs) >= runtime.NumCPU() {
			delete(env, name)
		}
	}
	maps.Copy(env, settings.Env)
	maps.Copy(env, found.Env)
	if s.account.UID == 0 {
		env["PIP_CACHE_DIR"] = rootsPipCache
	}

	var first []string
	switch venv := s.venv(); {
	case venv != "" && found.Conda:
		first, env["CONDA_PREFIX"] = []string{venv + "/bin"}, venv
	case venv != "":
		first, env["VIRTUAL_ENV"] = []string{venv + "/bin"}, venv
	case !s.spec.choosesPython() && !s.plan.Environment.HasVenv:
		first = []string{path.Join(s.workRoot(), project.DefaultVenv, "bin")} // for one that the code makes
	}
	// What Sable adds for --python and for packages stays ahead of the toolchains, and the image's folders follow them.
	image := imagePath(&s.info)
	own := strings.Split(strings.TrimSuffix(env["PATH"], ":"+image), ":")
	var search []string
	for _, dir := range slices.Concat(first, own, found.Path, strings.Split(image, ":"), settings.Path) {
		if !slices.Contains(search, dir) && !strings.Contains(dir, ":") {
			search = append(search, dir)
		}
	}
	env["PATH"] = strings.Join(search, ":")
}

// prepareProject writes the package managers' settings in the sandbox's home folder, and says what the project goes without.
func (s *Sandbox) prepareProject(ctx context.Context) error {
	if s.spec.Project == "" {
		return nil
	}
	files := s.projectSettings().Files
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if slices.ContainsFunc(s.plannedMounts(), func(m mounts.Mount) bool { return overlaps(m, name) }) || files[name] == "" && path.Base(name) == ".npmrc" {
			continue
		}
		request := &protocol.Request{Op: protocol.OpWrite, Path: protocol.Text(name)}
		// What an earlier sandbox has left in the cache must not keep this one from starting.
		if err := s.guest.Upload(ctx, request, strings.NewReader(files[name])); err != nil && name == s.info.Home+project.CargoConfig {
			s.settings.Notes = append(s.settings.Notes, "Cargo's mirrors are left out, since the cache has something else in their place; run `sable cache rm`")
		} else if s.spec.WritableRoot && errors.Is(err, fs.ErrPermission) {
			return errdefs.Invalidf("{Project} keeps its settings in the home folder, and %s cannot write %s; name another {User}", s.User(), name)
		} else if err != nil {
			return fmt.Errorf("writing %s in the sandbox: %w", name, err)
		}
	}
	mounted := slices.ContainsFunc(s.plan.Mounts, func(m mounts.Mount) bool { return overlaps(m, rootsPipCache) })
	if s.account.UID == 0 && s.cache != nil && !mounted {
		s.linkRootsPipCache(ctx)
	}
	for _, note := range s.leftOut() {
		fmt.Fprintln(s.plan.Progress, "sable: "+note)
	}
	return nil
}

// rootsPipCache is root's own, since pip refuses root a cache that is another's, as the project's is.
const rootsPipCache = "/root/.cache/sable-pip"

// linkRootsPipCache leads the folders in which pip keeps things to the project's cache.
func (s *Sandbox) linkRootsPipCache(ctx context.Context) {
	for _, name := range []string{"http", "http-v2", "wheels"} {
		lasting := path.Join(s.cache.Mount.Guest, "pip", name)
		folder := &protocol.Request{Op: protocol.OpWrite, Path: protocol.Text(lasting), Mode: fs.ModeDir}
		link := &protocol.Request{Op: protocol.OpWrite, Path: protocol.Text(path.Join(rootsPipCache, name)), Mode: fs.ModeSymlink}
		// What an earlier sandbox has left in the cache must not keep this one from starting.
		if s.guest.Upload(ctx, folder, strings.NewReader("")) != nil || s.guest.Upload(ctx, link, strings.NewReader(lasting)) != nil {
			s.settings.Notes = append(s.settings.Notes, "pip's cache lasts only as long as the sandbox, since something else is in its place; run `sable cache rm`")
			return
		}
	}
}

func (s *Sandbox) leftOut() []string {
	notes := slices.Concat(s.environment().Notes, s.projectSettings().Notes)
	if s.isolation.Image != backend.HostImage {
		notes = append(notes, fmt.Sprintf("the host's toolchains and the project's venv are left out, since they do not run on the image %s", s.isolation.Image))
	}
	if s.cache == nil {
		notes = append(notes, fmt.Sprintf("caches last only as long as the sandbox, since the %s back end cannot bind their folder here", s.isolation.Backend))
	}
	return notes
}

// ProjectPolicy is what a sandbox has because of [Spec.Project].
type ProjectPolicy struct {
	Dir     string   `json:"dir"`                // the working directory
	Venv    string   `json:"venv,omitempty"`     // the active venv or conda environment
	Caches  bool     `json:"caches"`             // they outlast the sandbox
	LeftOut []string `json:"left_out,omitempty"` // what it goes without, and why
}

// describeProject adds to a policy what the workspace brings along.
func (s *Sandbox) describeProject(p *Policy) {
	p.Toolchains, p.WorkspaceAlias = slices.Clone(s.environment().Shown), s.shownAlias()
	if s.spec.Project != "" {
		p.Project = &ProjectPolicy{Dir: s.workRoot(), Venv: s.venv(), Caches: s.cache != nil && s.plan.Mounted(s.cache.Mount.Guest), LeftOut: s.leftOut()}
	}
}
