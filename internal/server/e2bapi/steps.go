package e2bapi

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/server/service"
)

const (
	// maxBuildEnv bounds a build's variables together, and so what expanding them can make.
	maxBuildEnv = 128 << 10
	maxPasswd   = 4 << 20
)

// maker gives E2B's steps their meaning.
type maker struct{ *service.Builder }

// sudoStandIn makes sudo one of the image's programs. Only then does a step get Sable's, which comes first on PATH.
const sudoStandIn = "#!/bin/sh\nexec /usr/local/bin/sudo \"$@\"\n"

// prepare gives an image sudo and the user that the first step runs as, and keeps PATH in its login shells.
func (m *maker) prepare(ctx context.Context) error {
	files, err := m.Files(ctx)
	if err != nil {
		return err
	}
	for _, file := range []struct {
		path, text string
		mode       int64
	}{{sharedProfile, profile, 0o644}, {"/usr/bin/sudo", sudoStandIn, 0o755}} {
		if e, _ := files.Stat(file.path); e != nil {
			continue
		}
		source := build.Source{From: build.Text(file.path, file.text, file.mode), Path: path.Base(file.path)}
		if err := m.Apply(ctx, build.Step{Text: "add " + file.path, Copy: &build.Copy{Sources: []build.Source{source}, Dest: file.path}}); err != nil {
			return err
		}
	}
	return m.setUser(ctx, build.Step{Text: "USER " + protocol.User}, protocol.User)
}

func (m *maker) take(ctx context.Context, s *step) error {
	next := build.Step{Text: s.Type + " " + strings.TrimSpace(strings.Join(s.Args, " ")), Force: s.Force}
	switch s.Type {
	case "RUN":
		return m.run(ctx, next, s.arg(0), cmp.Or(s.arg(1), m.Settings.User))
	case "USER":
		return m.setUser(ctx, next, s.arg(0))
	case "WORKDIR":
		m.Config.User, m.Config.WorkingDir, next.WorkDir = m.Settings.User, m.Settings.Dir, s.arg(0)
		if len(m.Settings.Dir)+len(next.WorkDir) > maxCwd {
			return errdefs.Invalidf("the working directory is longer than %d bytes; give a shorter one", maxCwd)
		}
		err := m.Apply(ctx, next)
		m.Settings.Dir = m.Config.WorkingDir
		return err
	case "COPY", "ADD":
		return m.copy(ctx, next, s)
	}
	next.Text = s.Type // the image's history and the log go without the values
	for pair := range slices.Chunk(s.Args, 2) {
		next.Text += " " + pair[0]
		if err := m.setEnv(pair[0], pair[1]); err != nil {
			return err
		}
	}
	return m.Apply(ctx, next)
}

// script runs one of Sable's own as root.
func (m *maker) script(ctx context.Context, next build.Step, script string, args ...string) error {
	m.Config.WorkingDir = "/"
	next.Run = &build.Run{Argv: append([]string{"/bin/sh", "-c", script, "sh"}, args...), User: "0", Env: []string{"PATH=" + protocol.UsualPath}, Offline: true}
	return m.Apply(ctx, next)
}

// homeOf returns "" for a name that the image lacks. A number needs no entry.
func (m *maker) homeOf(ctx context.Context, user string) (string, error) {
	user, _, _ = strings.Cut(user, ":")
	files, err := m.Files(ctx)
	if err != nil {
		return "", err
	}
	if e, _ := files.Stat("/etc/passwd"); e != nil && e.Open != nil {
		r, err := e.Open()
		if err != nil {
			return "", err
		}
		defer r.Close()
		text, err := io.ReadAll(io.LimitReader(r, maxPasswd))
		if err != nil {
			return "", err
		}
		for line := range strings.Lines(string(text)) {
			if fields := strings.SplitN(line, ":", 7); len(fields) == 7 && (fields[0] == user || fields[2] == user) {
				return path.Join("/", fields[5]), nil
			}
		}
	}
	if strings.Trim(user, "0123456789") == "" {
		return "/", nil
	}
	return "", nil
}

const addUser = `if type useradd >/dev/null 2>&1; then useradd --create-home --shell /bin/bash -- "$1"; else adduser -D -s /bin/bash -- "$1"; fi`

func (m *maker) setUser(ctx context.Context, next build.Step, user string) error {
	if len(user) > maxTag {
		return errdefs.Invalidf("the user's name is longer than %d bytes; give a shorter one", maxTag)
	}
	home, err := m.homeOf(ctx, user)
	if err != nil {
		return err
	}
	m.Settings.User = user
	if home != "" {
		return m.Apply(ctx, next)
	}
	return m.script(ctx, next, addUser, account{name: user}.login())
}

func (m *maker) run(ctx context.Context, next build.Step, line, user string) error {
	home, err := m.homeOf(ctx, user)
	if err != nil {
		return err
	} else if home == "" { // clients compare E2B's exact words
		return errdefs.Invalidf("failed to run command '%.200s': command failed: unauthenticated: invalid username: '%.100s'; add the user in an earlier step", line, user)
	}
	env := account{user, home}.env()
	maps.Copy(env, m.Env())
	next.Run = &build.Run{Argv: inShell(line), User: user}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		next.Run.Env = append(next.Run.Env, name+"="+env[name])
	}
	m.Config.WorkingDir = cmp.Or(m.Settings.Dir, home)
	return m.Apply(ctx, next)
}

// setEnv expands $NAME, ${NAME}, ${NAME:-WORD} and ${NAME:+WORD} in the value. It runs no command.
func (m *maker) setEnv(name, value string) (err error) {
	if name == "" || strings.ContainsAny(name, "=\x00") {
		return errdefs.Invalidf("%.100q cannot be an environment variable; give a name with no =", name)
	}
	known := map[string]string{"PATH": protocol.UsualPath, "HOME": "/root"} // E2B expands them as root
	for _, variable := range m.Config.Env {
		name, value, _ := strings.Cut(variable, "=")
		known[name] = value
	}
	maps.Copy(known, m.Env())
	size := len(name) + len(value)
	for other, value := range m.Settings.Env {
		if other != name {
			size += len(other) + len(value)
		}
	}
	var lookUp func(string) string
	lookUp = func(spelled string) string {
		rest := strings.TrimLeft(spelled, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")
		found := known[spelled[:len(spelled)-len(rest)]]
		switch form := rest[:min(len(rest), 2)]; {
		case rest == spelled: // such as $$, which names no variable
			return "$" + spelled
		case rest == "", form == ":-" && found != "", form == ":+" && found == "":
		case (form == ":-" || form == ":+") && !strings.Contains(rest, "{"):
			return os.Expand(rest[2:], lookUp)
		default:
			err = unsupported(fmt.Sprintf("%.100q in the value of a variable", "${"+spelled+"}"), "use $NAME, ${NAME:-WORD} or ${NAME:+WORD}")
		}
		size += len(found)
		if size > maxBuildEnv {
			return ""
		}
		return found
	}
	value = os.Expand(value, lookUp)
	if size > maxBuildEnv {
		return errdefs.Invalidf("the build's variables take more than %d KiB; put such data in a file", maxBuildEnv>>10)
	}
	m.Settings.Env = config.MergeEnv(m.Settings.Env, map[string]string{name: value})
	return err
}

// copyLink takes a link's target, its name, a destination and an owner.
const copyLink = `to=$3; case $to in */) mkdir -p "$to" ;; *) mkdir -p "${to%/*}/" ;; esac && { [ ! -d "$to" ] || to=$to/$2; } && ln -sfn -- "$1" "$to" && chown -h -- "$4" "$to"`

// copy takes the source up to its first part with a glob, since the SDK has uploaded only what matches.
func (m *maker) copy(ctx context.Context, next build.Step, s *step) error {
	files, err := m.Upload(ctx, s.FilesHash)
	if err != nil {
		return err
	}
	source := path.Join("/", s.arg(0))
	if i := strings.IndexAny(source, "*?[{"); i >= 0 {
		source = path.Clean(source[:strings.LastIndex(source[:i], "/")+1])
	}
	home, err := m.homeOf(ctx, m.Settings.User)
	if err != nil {
		return err
	}
	m.Config.WorkingDir = cmp.Or(m.Settings.Dir, home, "/")
	dest, owner := s.arg(1), cmp.Or(s.arg(2), m.Settings.User)
	if e, _ := files.Stat(source); e != nil && e.Typeflag == tar.TypeSymlink { // which a Dockerfile's COPY would follow
		if !path.IsAbs(dest) {
			dest = m.Config.WorkingDir + "/" + dest
		}
		return m.script(ctx, next, copyLink, e.Linkname, path.Base(source), dest, owner)
	}
	next.Copy = &build.Copy{Sources: []build.Source{{From: files, Path: source}}, Dest: dest, Chown: owner}
	if mode, err := strconv.ParseInt(s.arg(3), 8, 64); err == nil {
		next.Copy.Chmod = func(int64, bool) int64 { return mode }
	}
	return m.Apply(ctx, next)
}
