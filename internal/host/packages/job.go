package packages

import (
	_ "embed"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/sable/sable/internal/protocol/interp"
)

var (
	//go:embed python/install.py
	installScript []byte
	//go:embed python/layer_hook.py
	siteHook []byte
	//go:embed python/cutoff.py
	cutoffScript []byte
	//go:embed javascript/install.cjs
	npmScript []byte
	//go:embed javascript/hook.cjs
	nodeHook []byte
)

// JobDir is the working directory of an installer, in its sandbox's scratch space.
const JobDir = "/tmp/install"

// Refused is the exit status of a job whose last line gives both the cause and the remedy.
const Refused = 78

// TooOld is the exit status of a job whose installer lacks a setting that the user has.
const TooOld = 79

// Job is a command that leaves a package layer's files in its sandbox's workspace.
type Job struct {
	Files map[string][]byte // to write in JobDir first
	Argv  []string
	Env   map[string]string
	Last  map[string][]byte // to write in the workspace once it has succeeded
}

// Job returns the job that installs a package layer from x. interpreter is Python's or Node's path.
// env and ca are those of a sandbox whose gateway x has adjusted.
func (x *Index) Job(want Key, interpreter string, env map[string]string, ca string) Job {
	job := Job{Files: map[string][]byte{}, Env: map[string]string{}}
	settings := map[string]string{}
	for key, value := range x.settings {
		for name := range x.values {
			value = strings.ReplaceAll(value, "${"+name+"}", env[name])
		}
		settings[key] = value
	}
	if roots := append([]byte(ca), x.ca...); len(x.ca) > 0 {
		job.Files["ca.pem"] = roots
		for _, name := range []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "npm_config_cafile"} {
			job.Env[name] = JobDir + "/ca.pem"
		}
	}
	workspace := env["SABLE_WORKSPACE"]
	if want.Kind == NPM {
		job.npm(want, interpreter, workspace, settings)
		return job
	}
	settings["PIP_CERT"] = job.Env["PIP_CERT"]
	if len(x.ca) == 0 && ca != "" {
		settings["PIP_CERT"] = env["PIP_CERT"]
	}
	applied := Settings{}
	for _, setting := range want.Settings {
		applied = append(applied, x.local.rewrite(setting))
	}
	job.Files["variables.json"], _ = json.Marshal(settings) // strings always marshal
	job.Files["settings.json"], _ = json.Marshal(applied)
	job.Files["requirements.txt"] = []byte(x.local.rewrite(strings.Join(slices.Concat(want.Options, want.Requirements), "\n")))
	job.Files["constraints.txt"] = []byte(x.local.rewrite(strings.Join(want.Constraints, "\n")))
	job.Files["install.py"], job.Files["hook.py"], job.Files["cutoff.py"] = installScript, siteHook, cutoffScript
	job.Files["unhide.py"] = interp.Unhide
	job.Argv = []string{interpreter, "install.py", workspace, want.Guest()}
	return job
}

func (job *Job) npm(want Key, node, workspace string, registry map[string]string) {
	if want.Aside {
		job.Last = map[string][]byte{"node_modules/" + nodeHookName: nodeHook}
	}
	var npmrc []byte
	for _, key := range slices.Sorted(maps.Keys(registry)) {
		value, _ := json.Marshal(registry[key]) // strings always marshal
		npmrc = append(npmrc, key+"="+string(value)+"\n"...)
	}
	settings := map[string]string{}
	for _, setting := range want.Settings {
		name, value, _ := strings.Cut(setting, "=")
		settings[name] = value
	}
	job.Files["settings.json"], _ = json.Marshal(settings)
	job.Files["npmrc"], job.Files["install.cjs"] = npmrc, npmScript
	job.Argv = append([]string{node, "install.cjs", workspace}, want.Requirements...)
}
