package build

import (
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// Config is the part of an image's configuration that says how it is run, with Docker's additions.
type Config struct {
	User         string              `json:",omitempty"`
	ExposedPorts map[string]struct{} `json:",omitempty"`
	Env          []string            `json:",omitempty"`
	Entrypoint   []string            `json:",omitempty"`
	Cmd          []string            `json:",omitempty"`
	Volumes      map[string]struct{} `json:",omitempty"`
	WorkingDir   string              `json:",omitempty"`
	Labels       map[string]string   `json:",omitempty"`
	StopSignal   string              `json:",omitempty"`
	ArgsEscaped  bool                `json:",omitempty"`
	Healthcheck  *Healthcheck        `json:",omitempty"`
	OnBuild      []string            `json:",omitempty"`
	Shell        []string            `json:",omitempty"`
}

// Healthcheck is only kept. Sable runs none.
type Healthcheck struct {
	Test                                          []string      `json:",omitempty"`
	Interval, Timeout, StartPeriod, StartInterval time.Duration `json:",omitempty"`
	Retries                                       int           `json:",omitempty"`
}

// InShell returns the arguments that give line to the image's shell.
func (c *Config) InShell(line string) []string {
	if len(c.Shell) == 0 {
		return []string{"/bin/sh", "-c", line}
	}
	return append(slices.Clone(c.Shell), line)
}

// WithVariable returns a copy of env in which name has value. A variable that is there keeps its place.
func WithVariable(env []string, name, value string) []string {
	env = slices.Clone(env)
	i := slices.IndexFunc(env, func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
	if i < 0 {
		return append(env, name+"="+value)
	}
	env[i] = name + "=" + value
	return env
}

// OneIDComment marks, in an image's history, a step whose sandbox could not keep owners, and its build's later steps.
const OneIDComment = "sable: built with one user id"

// document is an image's whole configuration.
type document struct {
	Architecture string    `json:"architecture"`
	Variant      string    `json:"variant,omitempty"`
	OS           string    `json:"os"`
	Author       string    `json:"author,omitempty"`
	Created      time.Time `json:"created,omitzero"`
	Config       Config    `json:"config"`
	RootFS       struct {
		Type    string   `json:"type"`
		DiffIDs []string `json:"diff_ids"`
	} `json:"rootfs"`
	History []historyLine `json:"history,omitempty"`
}

type historyLine struct {
	Created    time.Time `json:"created,omitzero"`
	CreatedBy  string    `json:"created_by,omitempty"`
	Author     string    `json:"author,omitempty"`
	Comment    string    `json:"comment,omitempty"`
	EmptyLayer bool      `json:"empty_layer,omitempty"`
}

// document returns the stage's configuration. Its times are those of the layers, so a cached build has the same digest.
func (s *Stage) document() ([]byte, error) {
	d := s.rest
	d.Config = s.Config
	d.RootFS.Type, d.RootFS.DiffIDs = "layers", []string{}
	for _, id := range s.layers {
		d.RootFS.DiffIDs = append(d.RootFS.DiffIDs, "sha256:"+id)
	}
	return json.Marshal(d)
}
