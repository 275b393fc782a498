package e2bapi

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/service"
)

const defaultTimeout = 5 * time.Minute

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
		outbound
		AllowPublicTraffic, ExposeLocalhostPorts *bool
		MaskRequestHost                          string
	}
}

type seconds uint32

// timeoutOf gives the default for nil. Older SDKs send the default unasked, so the default is cut to most.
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
	case network.AllowPublicTraffic != nil && *network.AllowPublicTraffic && !x.server.namesHoldSecrets():
		return nil, unsupported("public ports beneath a wildcard domain, since a sandbox's ID would be enough to reach them",
			"leave allowPublicTraffic out and send the traffic access token, or get a URL to share from POST /v1/sandboxes/ID/ports")
	case !isHost(strings.ReplaceAll(network.MaskRequestHost, portMark, "1")):
		return nil, errdefs.Invalidf("maskRequestHost is not a host; write one such as localhost:%s", portMark)
	}
	return &in, cmp.Or(
		all.only("", "templateID", "timeout", "cpuCount", "memoryMB", "envVars", "metadata", "secure",
			"autoPause", "autoPauseMemory", "autoResume", "allow_internet_access", "network"),
		nested.Network.only("network.", "allowOut", "denyOut", "allowPublicTraffic", "exposeLocalhostPorts", "maskRequestHost"))
}

// request returns what the body asks for apart from its network, which can only narrow the template.
func (in *newSandbox) request(svc *service.Service) *config.Request {
	request := &config.Request{Template: templateNamed(svc, in.TemplateID), Env: in.EnvVars, Labels: in.Metadata, TrackHome: true, WantsRoot: true}
	request.Limits.CPUs, request.Limits.Memory = float64(in.CPUCount), int64(in.MemoryMB)<<20
	return request
}

// fieldName spells an option as the body of a create does, or else as a template does.
func fieldName(field string) string {
	names := map[string]string{"Limits.Memory": "`memoryMB`", "Limits.CPUs": "`cpuCount`", "Network.AllowHosts": "`network.allowOut`"}
	return cmp.Or(names[field], config.Key(field))
}

func create(x *exchange) error {
	in, err := x.readNewSandbox()
	if err != nil {
		return err
	}
	id := creation{x.caller.Tenant, x.r.Header.Get("Idempotency-Key")}
	sb, err := x.server.createOnce(x.ctx(), id, func() (*sandbox, error) { return x.create(in, id) })
	if err != nil {
		return err
	}
	return x.reply(http.StatusCreated, x.credentials(sb))
}

func (x *exchange) create(in *newSandbox, id creation) (*sandbox, error) {
	svc := x.server.service
	request := in.request(svc)
	template, err := svc.Template(x.caller, request.Template)
	if err != nil {
		return nil, err
	}
	if request.AllowHosts, err = in.Network.rules(in.Internet, template.Spec.Network.AllowHosts); err != nil {
		return nil, err
	}
	limits := template.Limits
	sb := &sandbox{
		template: cmp.Or(in.TemplateID, template.Template), creation: id,
		pauses: in.AutoPause, resumes: in.AutoResume.Enabled, hostMask: in.Network.MaskRequestHost,
		public: x.server.namesHoldSecrets() && !isFalse(in.Network.AllowPublicTraffic),
	}
	timeout := timeoutOf(in.Timeout, limits.Lifetime)
	if timeout == 0 {
		return nil, errdefs.Invalidf("the timeout is 0, so the sandbox would end at once; give one of a second or more")
	}
	if err := service.CheckTTL(timeout, limits.MaxLifetime); err != nil {
		return nil, err
	}
	if sb.Sandbox, err = svc.Create(x.ctx(), x.caller, request); err != nil {
		return nil, errdefs.Classf(err, "%s", errdefs.Spelling(fieldName).Message(err))
	}
	sb.owner.name = sb.User()
	if sb.owner.home, err = sb.Home(x.ctx(), ""); err == nil {
		err = sb.keepPath(x.ctx())
	}
	if t, b := sb.Origin(); b != nil && err == nil {
		sb.workDir, sb.builtID = b.Dir, t.ID
		marks := "ENV_ID=" + t.ID + "\nTEMPLATE_ID=" + t.ID + "\nBUILD_ID=" + b.ID + "\n"
		err = sb.Put(sable.WithUser(x.ctx(), "root"), "/.e2b", sable.NewEntry{Content: strings.NewReader(marks)})
	}
	if err == nil {
		err = x.ctx().Err() // nobody would learn its ID
	}
	if err != nil {
		return nil, errors.Join(err, sb.Destroy(x.caller))
	}
	sb.env = map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": sb.ID(), "E2B_TEMPLATE_ID": cmp.Or(sb.builtID, sb.template)}
	maps.Copy(sb.env, sb.owner.env())
	given := config.MergeEnv(template.Spec.Env, in.EnvVars)
	maps.DeleteFunc(sb.env, func(name, _ string) bool { _, set := given[name]; return set })
	for _, language := range []sable.Language{sable.Python, sable.JavaScript} {
		_, _ = sb.contexts.add(language, sb.owner, sb.owner.resolve(sb.workDir), true) // an empty list has room
	}
	sb.StartTTL(timeout, sb.pauses)
	sb.StartSampling()
	sb.grantTo(x.key)
	sb.FrontEnd.Store(sb) // from here on, requests find it
	return sb, nil
}
