package sable

import (
	"context"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

// threadVariables size the thread pools of numerical libraries, which would
// otherwise start one thread for each of the machine's cores.
var threadVariables = []string{
	"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS",
	"RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "LOKY_MAX_CPU_COUNT", "PYTHON_CPU_COUNT",
}

func threads(cpus float64) int { return int(math.Ceil(cpus)) }

func checkEnv(env map[string]string) error {
	for key, value := range env {
		if key == "" || strings.ContainsAny(key, "=\x00") || strings.ContainsRune(value, 0) {
			return errdefs.Invalidf("%q cannot be an environment variable; give a name with no = and a value with no NUL byte", key)
		}
	}
	return nil
}

// setEnv gives the code its variables. The caller's own override those of the network.
func (s *Sandbox) setEnv() {
	s.env = baseEnv(&s.spec, &s.plan, &s.info, &s.account)
	if s.spec.Project != "" {
		s.setProjectEnv(s.env)
		maps.Copy(s.env, s.spec.Env)
	}
	s.setGitEnv()
	s.setNetworkEnv()
}

func (s *Sandbox) setNetworkEnv() {
	if !s.can.Network {
		return
	}
	for name, value := range s.egress.gateway.Env(s.info.BackendConfig.Runtime) {
		if s.info.BackendConfig.SharedLoopback {
			value = strings.Replace(value, egressmsg.ProxyAddr, egressmsg.SharedProxyAddr, 1)
		}
		s.env[name] = value
	}
	proxy := s.env["HTTPS_PROXY"]
	maps.Copy(s.env, s.spec.Env)
	s.setJavaEnv(proxy)
}

// baseEnv is Sable's defaults, then the image's variables, then the caller's.
func baseEnv(spec *Spec, plan *backend.Plan, info *backend.Info, account *protocol.Account) map[string]string {
	env := map[string]string{
		"LANG":                          "C.UTF-8",
		"PYTHONUNBUFFERED":              "1",
		"PYTHONDONTWRITEBYTECODE":       "1",
		"MPLBACKEND":                    "Agg",
		"PIP_BREAK_SYSTEM_PACKAGES":     "1", // the system is thrown away, and pip installs in the home folder unless it may write there
		"PIP_DISABLE_PIP_VERSION_CHECK": "1",
		"NPM_CONFIG_UPDATE_NOTIFIER":    "false",
	}
	for _, name := range threadVariables {
		env[name] = strconv.Itoa(threads(plan.CPUs))
	}
	maps.Copy(env, account.Env())
	for _, variable := range info.Env {
		if key, value, ok := strings.Cut(variable, "="); ok && (!namesUser(key) || spec.WritableRoot && isImageUser(info, account.Name, account.UID)) {
			env[key] = value
		}
	}
	if spec.WritableRoot {
		env["PIP_ROOT_USER_ACTION"] = "ignore"
	} else {
		delete(env, "LOGNAME")
	}
	env["SABLE_WORKSPACE"] = info.Workspace
	setSearchPaths(env, spec, plan, info)
	maps.Copy(env, spec.Env)
	return env
}

// namesUser reports whether an image's value of a variable is true only of the image's own user.
func namesUser(variable string) bool {
	return variable == "HOME" || variable == "USER" || variable == "LOGNAME"
}

// isImageUser reports whether the image was made to run as that user. uid is -1 if it is not known.
func isImageUser(info *backend.Info, name string, uid int) bool {
	own, _, _ := strings.Cut(info.User, ":")
	if own == "" || isRoot(own) {
		return uid == 0 || isRoot(name)
	}
	return own == name || own == strconv.Itoa(uid)
}

// envOf returns the variables of a call that is run by user, as otherUser returns it. The guest adds any of protocol.AccountVariables that they lack.
func (s *Sandbox) envOf(ctx context.Context, user string) (map[string]string, error) {
	if user == "" {
		return s.env, nil
	}
	home, err := s.Home(ctx, user)
	if err != nil {
		return nil, err
	}
	name, _, _ := strings.Cut(user, ":")
	env := maps.Clone(s.env)
	for _, key := range protocol.AccountVariables {
		delete(env, key)
	}
	if env["PIP_CACHE_DIR"] == rootsPipCache && !isRoot(user) {
		delete(env, "PIP_CACHE_DIR")
	}
	env["HOME"] = home
	for _, variable := range s.info.Env {
		key, value, _ := strings.Cut(variable, "=")
		if slices.Contains(protocol.AccountVariables, key) && (!namesUser(key) || isImageUser(&s.info, name, -1)) {
			env[key] = value
		}
	}
	env["PATH"] = strings.Replace(env["PATH"], ownPrograms(s.env), ownPrograms(env), 1)
	maps.Copy(env, s.spec.Env)
	return env, nil
}

// ownPrograms is the folder of what the code installs for its user alone.
func ownPrograms(env map[string]string) string {
	return strings.TrimSuffix(env["HOME"], "/") + "/.local/bin"
}

func names(env map[string]string) []string {
	return append([]string{}, slices.Sorted(maps.Keys(env))...)
}
