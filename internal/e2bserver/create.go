package e2bserver

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/service"
	"github.com/sable/sable/internal/wall"
)

const (
	defaultTimeout = 5 * time.Minute
	everywhere     = "0.0.0.0/0"
)

// newSandbox is the body of a create.
type newSandbox struct {
	TemplateID      string
	Timeout         *seconds
	CPUCount        uint32
	MemoryMB        uint32
	EnvVars         map[string]string
	Metadata        map[string]string
	AutoPause       bool
	AutoPauseMemory *bool
	AutoResume      struct{ Enabled bool }
	Internet        *bool `json:"allow_internet_access"`
	Network         struct {
		AllowOut, DenyOut                        []string
		AllowPublicTraffic, ExposeLocalhostPorts *bool
		MaskRequestHost                          string
	}
}

type seconds uint32

// timeoutOf gives the default for nil. Older SDKs send the default unasked, so that yields to a template.
func timeoutOf(asked *seconds, most time.Duration) time.Duration {
	timeout := defaultTimeout
	if asked != nil {
		timeout = time.Duration(*asked) * time.Second
	}
	if timeout == defaultTimeout && most != 0 {
		return min(timeout, most)
	}
	return timeout
}

func errDiskOnly() error {
	return unsupported("pausing or resuming without memory, since a sandbox is frozen in place", "leave that option out")
}

func (x *exchange) readNewSandbox() (*newSandbox, error) {
	var in newSandbox
	var all options
	var nested struct{ Network options }
	if err := x.read(&in, &all, &nested); err != nil {
		return nil, err
	}
	switch network := &in.Network; {
	case isFalse(in.AutoPauseMemory):
		return nil, errDiskOnly()
	case isFalse(network.ExposeLocalhostPorts):
		return nil, unsupported("hiding ports on localhost, since a sandbox has no other address", "leave exposeLocalhostPorts out")
	case network.AllowPublicTraffic != nil && *network.AllowPublicTraffic && !x.skin.namesHoldSecrets():
		return nil, unsupported("public ports beneath a wildcard domain, since a sandbox's ID would be enough to reach them",
			"leave allowPublicTraffic out and send the traffic access token, or get a URL to share from POST /v1/sandboxes/ID/ports")
	case len(network.DenyOut) > 0 && !slices.Contains(network.DenyOut, everywhere):
		return nil, unsupported("denying some addresses", "deny "+everywhere+", and list in allowOut those of the template's hosts that you need")
	case !isHost(strings.ReplaceAll(network.MaskRequestHost, portMark, "1")):
		return nil, fault.Invalidf("maskRequestHost is not a host; write one such as localhost:%s", portMark)
	}
	return &in, cmp.Or(
		all.only("", "templateID", "timeout", "cpuCount", "memoryMB", "envVars", "metadata", "secure",
			"autoPause", "autoPauseMemory", "autoResume", "allow_internet_access", "network"),
		nested.Network.only("network.", "allowOut", "denyOut", "allowPublicTraffic", "exposeLocalhostPorts", "maskRequestHost"))
}

// setup can only narrow the template. Older SDKs allow the internet unasked, so that opens nothing and is no error.
func (in *newSandbox) setup(svc *service.Service) *api.Setup {
	setup := &api.Setup{Template: in.TemplateID, Env: in.EnvVars, Labels: in.Metadata}
	if name := in.TemplateID; (name == "base" || name == "code-interpreter-v1") && !svc.Defines(name) {
		setup.Template = ""
	}
	if in.CPUCount != 0 {
		setup.Limits.CPUs = api.Quantity(strconv.Itoa(int(in.CPUCount)))
	}
	if in.MemoryMB != 0 {
		setup.Limits.Memory = api.Quantity(strconv.Itoa(int(in.MemoryMB)) + "m")
	}
	if n := &in.Network; isFalse(in.Internet) || len(n.DenyOut)+len(n.AllowOut) > 0 {
		setup.AllowHosts = append([]string{}, n.AllowOut...)
	}
	return setup
}

func create(x *exchange) error {
	in, err := x.readNewSandbox()
	if err != nil {
		return err
	}
	id := creation{x.caller.Tenant, x.r.Header.Get("Idempotency-Key")}
	b, done, err := x.skin.once(x.ctx(), id)
	if err == nil && b == nil {
		defer done()
		b, err = x.create(in, id)
	}
	if err != nil {
		return err
	}
	return x.reply(http.StatusCreated, x.handOver(b))
}

func (x *exchange) create(in *newSandbox, id creation) (*sandbox, error) {
	svc := x.skin.service
	setup := in.setup(svc)
	template, limits, err := svc.Template(x.caller, setup.Template)
	if err != nil {
		return nil, err
	}
	b := &sandbox{
		template: cmp.Or(in.TemplateID, template), creation: id, timeout: timeoutOf(in.Timeout, limits.Lifetime),
		pauses: in.AutoPause, resumes: in.AutoResume.Enabled, hostMask: in.Network.MaskRequestHost,
		public: x.skin.namesHoldSecrets() && !isFalse(in.Network.AllowPublicTraffic),
	}
	if b.timeout == 0 {
		return nil, fault.Invalidf("the timeout is 0, so the sandbox would end at once; give one of a second or more")
	}
	if err := service.CheckTerm(b.timeout, limits.MaxLifetime); err != nil {
		return nil, err
	}
	if b.Box, err = svc.Create(x.ctx(), x.caller, setup); err != nil {
		return nil, err
	}
	if err := cmp.Or(b.TrackHome(x.ctx()), b.keepPath(x.ctx()), x.ctx().Err()); err != nil {
		return nil, errors.Join(err, b.Destroy())
	}
	b.env = map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": b.ID(), "E2B_TEMPLATE_ID": b.template, "LOGNAME": wall.User}
	maps.DeleteFunc(b.env, func(name, _ string) bool { _, set := in.EnvVars[name]; return set })
	b.FirstTerm(b.timeout, b.pauses)
	b.Meter()
	b.grantTo(x.key)
	x.skin.add(b)
	return b, nil
}
