package e2bapi

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/server/httpx"
)

// envdVersion tells the SDKs which calls they may make. This one unlocks all.
const envdVersion = "0.6.4"

func (s *Server) addControlRoutes() {
	const one = "/sandboxes/{id}"
	t := &s.control
	t.add(create, "POST /sandboxes", "POST /v2/sandboxes")
	t.add(list, "GET /sandboxes", "GET /v2/sandboxes")
	t.add(onSandbox(connect), "POST "+one+"/connect", "POST /v2"+one+"/connect", "POST "+one+"/resume")
	t.add(onSandbox(inspect), "GET "+one)
	t.add(onSandbox(kill), "DELETE "+one)
	t.add(onSandbox(setTimeout), "POST "+one+"/timeout")
	t.add(onSandbox(pause), "POST "+one+"/pause")
	t.add(onSandbox(updateNetwork), "PUT "+one+"/network")
	t.add(onSandbox(metrics), "GET "+one+"/metrics")

	refuse := func(what, remedy string, patterns ...string) {
		t.add(func(*exchange) error { return unsupported(what, remedy) }, patterns...)
	}
	refuse("snapshots or forks", "pause the sandbox, or copy its files to a new one", "/snapshots", one+"/snapshots", one+"/fork")
	refuse("volumes", "ask the operator for a template that mounts a folder", "/volumes", "/volumes/", "/volumecontent/")
	refuse("managing secrets", "ask the operator for a template that has them", "/secrets", "/secrets/")
	refuse("a retention for paused sandboxes", "ask the operator for a template with the idle_timeout that you need", one+"/paused-retention")
	t.add(noRoute, "/sandboxes/", "/v2/sandboxes/")
}

// onSandbox finds the sandbox in a control route's path for handle.
func onSandbox(handle func(*exchange, *sandbox) error) handler {
	return func(x *exchange) error {
		held, err := x.server.service.Sandbox(x.caller, x.r.PathValue("id"))
		if err != nil {
			return err
		}
		sb := stateOf(held)
		if sb == nil {
			return api.SandboxNotFound.Errorf("that sandbox was not made through E2B's API; reach it under /v1")
		}
		return handle(x, sb)
	}
}

func (sb *sandbox) identity() object {
	return object{"sandboxID": sb.ID(), "templateID": cmp.Or(sb.builtID, sb.template), "alias": sb.template, "clientID": "sable", "envdVersion": envdVersion}
}

// credentials is the answer to a create or a connect: the sandbox, and the tokens that reach it.
func (x *exchange) credentials(sb *sandbox) object {
	g, out := sb.grantTo(x.key), sb.identity()
	out["envdAccessToken"], out["trafficAccessToken"], out["domain"] = g.access, g.traffic, x.server.domainFor(x.r, g.label)
	return out
}

func (sb *sandbox) cpuCount() int { return int(math.Ceil(sb.Limits.CPUs)) }

func (sb *sandbox) detail() object {
	out, limits := sb.identity(), sb.Limits
	ends, expires := sb.TTL()
	out["startedAt"], out["endAt"], out["state"], out["metadata"] = sb.Created.UTC(), ends.UTC(), sb.State(), sb.Labels
	out["cpuCount"], out["memoryMB"], out["diskSizeMB"] = sb.cpuCount(), limits.Memory>>20, limits.Disk>>20
	// Newer Python SDKs insist on these two.
	out["pausedRetentionSeconds"], out["expiresAt"] = nil, nil
	if sb.Paused() && !expires.IsZero() {
		out["pausedRetentionSeconds"], out["expiresAt"] = int(limits.IdleTimeout.Seconds()), expires.UTC()
	}
	lifecycle := object{"onTimeout": "kill", "autoResume": sb.resumes}
	if sb.pauses {
		lifecycle["onTimeout"] = "pause"
	}
	network, open := sb.describeNetwork()
	network["allowPublicTraffic"] = sb.public
	if sb.hostMask != "" {
		network["maskRequestHost"] = sb.hostMask
	}
	out["lifecycle"], out["network"], out["allowInternetAccess"] = lifecycle, network, open
	return out
}

func inspect(x *exchange, sb *sandbox) error {
	out := sb.detail()
	out["domain"] = x.credentials(sb)["domain"]
	return x.reply(http.StatusOK, out)
}

func connect(x *exchange, sb *sandbox) error {
	var in struct {
		Timeout *seconds
		Memory  *bool
	}
	var all options
	if err := x.read(&in, &all); err != nil {
		return err
	}
	if err := all.only("", "timeout", "memory"); err != nil {
		return err
	}
	if isFalse(in.Memory) {
		return errDiskOnly()
	}
	if in.Timeout != nil && *in.Timeout == 0 { // which would end a paused sandbox
		in.Timeout = nil
	}
	defer sb.Use()()
	status := http.StatusOK
	if resumed, err := sb.Resume(x.ctx(), timeoutOf(in.Timeout, sb.Limits.Lifetime)); err != nil {
		return err
	} else if resumed {
		status = http.StatusCreated
	}
	return x.reply(status, x.credentials(sb))
}

func kill(x *exchange, sb *sandbox) error {
	if err := x.server.service.Destroy(x.caller, sb.ID()); err != nil {
		return err
	}
	return x.reply(http.StatusNoContent, nil)
}

func setTimeout(x *exchange, sb *sandbox) error {
	var in struct{ Timeout *seconds }
	if err := x.read(&in); err != nil {
		return err
	} else if in.Timeout == nil {
		return errdefs.Invalidf("there is no timeout; give one in seconds")
	}
	defer sb.Use()()
	if err := sb.SetTTL(x.caller, time.Duration(*in.Timeout)*time.Second); err != nil {
		return err
	}
	return x.reply(http.StatusNoContent, nil)
}

func pause(x *exchange, sb *sandbox) error {
	var in struct{ Memory *bool }
	if err := x.read(&in); err != nil {
		return err
	} else if isFalse(in.Memory) {
		return errDiskOnly()
	}
	if changed, err := sb.Pause(x.ctx()); err != nil {
		return err
	} else if !changed {
		return api.Conflict.Errorf("the sandbox is paused already; connect to it to resume it")
	}
	return x.reply(http.StatusNoContent, nil)
}

func metrics(x *exchange, sb *sandbox) error {
	start, badStart := httpx.Number(x.r.URL.Query(), "start", 0)
	end, badEnd := httpx.Number(x.r.URL.Query(), "end", math.MaxInt64)
	samples, err := sb.Samples(x.ctx())
	if err := cmp.Or(badStart, badEnd, err); err != nil {
		return err
	}
	out, limits := []object{}, sb.Limits
	for _, s := range samples {
		if at := s.Time.Unix(); start <= at && at <= end {
			out = append(out, object{
				"timestamp": time.Unix(at, 0).UTC(), "timestampUnix": at, "cpuCount": sb.cpuCount(), "cpuUsedPct": math.Round(s.Load*1e4) / 100,
				"memUsed": s.Memory, "memTotal": limits.Memory, "memCache": 0, "diskUsed": s.Disk, "diskTotal": limits.Disk,
			})
		}
	}
	return x.reply(http.StatusOK, out)
}
