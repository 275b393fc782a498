package sable

import (
	"cmp"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/relay/link"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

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
			return fault.Invalidf("%q cannot be an environment variable; give a name with no = and a value with no NUL byte", key)
		}
	}
	return nil
}

// setEnv gives the code its variables. Those of the network lie beneath the caller's own.
func (s *Sandbox) setEnv() {
	if s.env = baseEnv(&s.spec, &s.plan, &s.info); s.can.Network {
		for name, value := range s.outlet.gateway.Env(s.info.Duties.Runtime) {
			if s.env[name] = value; s.info.Duties.SharedLoopback {
				s.env[name] = strings.Replace(value, link.ProxyAddr, link.SharedProxyAddr, 1)
			}
		}
		maps.Copy(s.env, s.spec.Env)
	}
}

// baseEnv is Sable's defaults, then the image's variables, then the caller's.
func baseEnv(spec *Spec, plan *wall.Plan, info *wall.Info) map[string]string {
	local := info.Home + "/.local"
	env := map[string]string{
		"LANG":                          "C.UTF-8",
		"PYTHONUNBUFFERED":              "1",
		"PYTHONDONTWRITEBYTECODE":       "1",
		"MPLBACKEND":                    "Agg",
		"PIP_BREAK_SYSTEM_PACKAGES":     "1", // the system is read-only, so pip installs in the home folder
		"PIP_DISABLE_PIP_VERSION_CHECK": "1",
		"NPM_CONFIG_PREFIX":             local,
		"NPM_CONFIG_UPDATE_NOTIFIER":    "false",
	}
	for _, name := range threadVariables {
		env[name] = strconv.Itoa(threads(plan.CPUs))
	}
	for _, variable := range info.Env {
		if key, value, ok := strings.Cut(variable, "="); ok {
			env[key] = value
		}
	}
	env["HOME"], env["USER"], env["SABLE_WORKSPACE"] = info.Home, wall.User, info.Workspace
	env["PATH"] = cmp.Or(env["PATH"], defaultPath) + ":" + local + "/bin"
	if python := plan.Python; python != nil {
		env["PATH"] = path.Dir(python.Path) + ":" + env["PATH"]
		if python.Venv { // read-only, and blind to the user's site-packages
			env["VIRTUAL_ENV"] = path.Dir(path.Dir(python.Path))
			env["PIP_TARGET"], env["PYTHONPATH"] = local+"/lib/python", local+"/lib/python"
			env["PATH"] += ":" + local + "/lib/python/bin"
		}
	}
	maps.Copy(env, spec.Env)
	return env
}

// environ lays each map over the one before it.
func environ(layers ...map[string]string) []wire.Text {
	env := map[string]string{}
	for _, layer := range layers {
		maps.Copy(env, layer)
	}
	var list []wire.Text
	for _, key := range slices.Sorted(maps.Keys(env)) {
		list = append(list, wire.Text(key+"="+env[key]))
	}
	return list
}

func names(env map[string]string) []string {
	return append([]string{}, slices.Sorted(maps.Keys(env))...)
}
