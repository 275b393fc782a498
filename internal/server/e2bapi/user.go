package e2bapi

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
)

// account is a user of a sandbox.
type account struct{ name, home string }

func errNoUser(name string) error {
	return api.Unauthorized.Errorf("invalid username: the sandbox has no user %.40q; add it with useradd, or leave the user out", name)
}

// checkUserName refuses the USER:GROUP that the library would take.
func checkUserName(name string) error {
	if strings.Contains(name, ":") {
		return errNoUser(name)
	}
	return nil
}

// become has the request act for the named user, or for "" the sandbox's own. As in E2B's daemon, its file
// calls have root's rights, and the user only owns what they make.
func (x *exchange) become(name string) error {
	sb := x.sandbox
	x.user = sb.owner
	if name != "" && name != sb.owner.name {
		if !sb.WritableRoot() && name == "root" {
			return unsupported("the user root in this sandbox, whose template says writable_root: false or cannot have one", "leave the user out, or ask the operator for another template")
		} else if err := checkUserName(name); err != nil {
			return err
		}
		home, err := sb.Home(x.ctx(), name)
		if errors.Is(err, sable.ErrInvalid) {
			return errNoUser(name)
		} else if err != nil {
			return err
		}
		x.user = account{strings.Clone(name), home}
	}
	x.r = x.r.WithContext(x.user.acting(x.ctx()))
	return nil
}

// login is the name without the group that a template's user may have.
func (a account) login() string {
	name, _, _ := strings.Cut(a.name, ":")
	return name
}

// acting returns a context for the user's file calls.
func (a account) acting(ctx context.Context) context.Context {
	return sable.WithRootRights(sable.WithUser(ctx, a.name))
}

// resolve takes a path to be in the home folder, unless it is absolute.
func (a account) resolve(file string) string {
	if file == "~" || strings.HasPrefix(file, "~/") {
		return path.Join(a.home, file[1:])
	} else if path.IsAbs(file) {
		return path.Clean(file)
	}
	return path.Join(a.home, file)
}

// resolve is the user's, but no path at all is the template's working directory if it has one.
func (x *exchange) resolve(file string) string {
	return x.user.resolve(cmp.Or(file, x.sandbox.workDir))
}

// env returns the variables that name the user. They hold over an image's own, as in E2B's daemon.
func (a account) env() map[string]string {
	return map[string]string{"HOME": a.home, "USER": a.login(), "LOGNAME": a.login()}
}

// envOf returns the variables that lie beneath those of a user's call.
func (sb *sandbox) envOf(a account) map[string]string {
	env := config.MergeEnv(sb.env, a.env())
	maps.DeleteFunc(env, func(name, _ string) bool { _, ours := sb.env[name]; return !ours })
	return env
}
