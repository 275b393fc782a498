package dockerfile

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/build"
)

// scriptPath is where a command finds a heredoc that names its own interpreter.
const scriptPath = "/run/sable-heredoc"

// proxyArgs reach every command with no ARG, in both cases, and are in no cache key.
var proxyArgs = []string{"http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy"}

func (p *planner) run(ctx context.Context, s *stage, c *instructions.RunCommand) (*build.Run, error) {
	switch {
	case instructions.GetNetwork(c) == instructions.NetworkHost:
		return nil, unsupported("RUN --network=host", "leave it out, and allow each host with {Network.AllowHosts}")
	case instructions.GetSecurity(c) == instructions.SecurityInsecure:
		return nil, unsupported("RUN --security=insecure", "leave it out")
	case slices.Contains(c.FlagsUsed, "device"):
		return nil, unsupported("RUN --device", "leave it out")
	case len(c.CmdLine) == 0 && !c.PrependShell:
		return nil, errdefs.Invalidf("the command is empty; name a program to run")
	}
	r := &build.Run{Env: s.env, Offline: instructions.GetNetwork(c) == instructions.NetworkNone}
	for _, name := range slices.Sorted(maps.Keys(p.Args)) {
		if slices.Contains(proxyArgs, strings.ToLower(name)) {
			r.Proxy = append(r.Proxy, strings.ToLower(name)+"="+p.Args[name], strings.ToUpper(name)+"="+p.Args[name])
		}
	}
	setCommand(r, c.ShellDependantCmdLine)
	for _, m := range instructions.GetMounts(c) {
		mount, err := p.mount(ctx, s, m)
		if err != nil {
			return nil, err
		}
		r.Mounts = append(r.Mounts, mount)
	}
	return r, nil
}

// setCommand takes a heredoc that stands alone for the script. Any other is left to the shell.
func setCommand(r *build.Run, line instructions.ShellDependantCmdLine) {
	if !line.PrependShell {
		r.Argv = line.CmdLine
		return
	}
	r.Line = strings.Join(line.CmdLine, " ")
	if len(line.Files) == 0 || parser.MustParseHeredoc(r.Line) == nil {
		for _, file := range line.Files {
			r.Line += "\n" + file.Data + file.Name
		}
		return
	}
	if r.Line = line.Files[0].Data; line.Files[0].Chomp {
		r.Line = parser.ChompHeredocContent(r.Line)
	}
	if strings.HasPrefix(r.Line, "#!") {
		r.Mounts = append(r.Mounts, build.Mount{Target: scriptPath, From: build.Text("script", r.Line, 0o755), Source: "script"})
		r.Line = scriptPath
	}
}

func (p *planner) mount(ctx context.Context, s *stage, m *instructions.Mount) (mount build.Mount, err error) {
	mount = build.Mount{Target: m.Target, Source: m.Source, ReadOnly: m.ReadOnly}
	switch m.Type {
	case instructions.MountTypeBind:
		mount.From, err = p.source(ctx, s, m.From)
	case instructions.MountTypeTmpfs:
		mount.Mode = 0o1777
	case instructions.MountTypeCache:
		mount.Cache, mount.Locked = cmp.Or(m.CacheID, path.Clean(m.Target)), m.CacheSharing == instructions.MountSharingLocked
		mount.Mode, mount.UID, mount.GID = int64(valueOr(m.Mode, 0o755)), int(valueOr(m.UID, 0)), int(valueOr(m.GID, 0))
		if m.From != "" {
			mount.From, err = p.source(ctx, s, m.From)
		}
	default:
		return mount, unsupported("RUN --mount=type="+string(m.Type), "leave it out; with {Network.Secrets}, each RUN has a variable that stands for a token on its way to one host")
	}
	if err == nil && m.Target == "" {
		err = errdefs.Invalidf("a mount has no target; give it one, as in target=/src")
	}
	return mount, err
}

func valueOr(given *uint64, usual uint64) uint64 {
	if given == nil {
		return usual
	}
	return *given
}
