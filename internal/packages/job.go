package packages

import (
	_ "embed"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

var (
	//go:embed python/install.py
	installScript []byte
	//go:embed python/sitecustomize.py
	siteHook []byte
	//go:embed javascript/hook.cjs
	nodeHook []byte
)

// JobDir is the working directory of an installer, in its sandbox's scratch space.
const JobDir = "/tmp/install"

// Job is a command that leaves a layer's files in its sandbox's workspace.
type Job struct {
	Files map[string][]byte // to write in JobDir first
	Argv  []string
	Env   map[string]string
	Last  map[string][]byte // to write in the workspace once it has succeeded
}

// Job returns the one that installs a layer from x. interpreter is Python's path.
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
		job.npm(want, workspace, settings)
		return job
	}
	if settings["PIP_CERT"] = job.Env["PIP_CERT"]; len(x.ca) == 0 && ca != "" {
		settings["PIP_CERT"] = env["PIP_CERT"]
	}
	job.Files["settings.json"], _ = json.Marshal(settings) // strings always marshal
	job.Files["requirements.txt"] = []byte(strings.Join(slices.Concat(want.Options, want.Requirements), "\n"))
	job.Files["constraints.txt"] = []byte(strings.Join(want.Constraints, "\n"))
	job.Files["install.py"], job.Files["hook.py"] = installScript, siteHook
	job.Argv = []string{interpreter, "install.py", workspace, want.Guest()}
	return job
}

func (job *Job) npm(want Key, workspace string, settings map[string]string) {
	if want.Aside {
		job.Last = map[string][]byte{"node_modules/" + nodeHookName: nodeHook}
	}
	var npmrc []byte
	job.Argv = []string{
		"npm", "install", "--prefix=" + workspace, "--userconfig=" + JobDir + "/npmrc", "--cache=" + JobDir + "/cache", "--loglevel=http", "--logs-max=0",
		"--no-audit", "--no-fund", "--no-progress", "--fetch-retries=1", "--fetch-retry-mintimeout=1000",
		"--registry=" + settings["registry"], // an image's variable would win over the file
	}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		value, _ := json.Marshal(settings[key]) // strings always marshal
		npmrc = append(npmrc, key+"="+string(value)+"\n"...)
	}
	job.Files["npmrc"], job.Argv = npmrc, append(append(job.Argv, "--"), want.Requirements...)
}
