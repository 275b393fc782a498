package sable

import (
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
		"PIP_BREAK_SYSTEM_PACKAGES":     "1", // the system is read-only, so pip installs in the home folder
		"PIP_DISABLE_PIP_VERSION_CHECK": "1",
		"NPM_CONFIG_UPDATE_NOTIFIER":    "false",
	}
	for _, name := range threadVariables {
		env[name] = strconv.Itoa(threads(plan.CPUs))
	}
	maps.Copy(env, account.Env())
	for _, variable := range info.Env {
		if key, value, ok := strings.Cut(variable, "="); ok {
			env[key] = value
		}
	}
	if !spec.WritableRoot { // the image's own user cannot be had
		env["HOME"], env["USER"] = info.Home, protocol.User
	}
	env["SABLE_WORKSPACE"] = info.Workspace
	setSearchPaths(env, spec, plan, info)
	maps.Copy(env, spec.Env)
	return env
}

func names(env map[string]string) []string {
	return append([]string{}, slices.Sorted(maps.Keys(env))...)
}
