package e2bserver

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/fault"
)

// envdVersion tells the SDKs which calls they may make. This one unlocks all.
const envdVersion = "0.6.4"

func (s *Skin) addControlRoutes() {
	const one = "/sandboxes/{id}"
	t := &s.control
	t.add(create, "POST /sandboxes", "POST /v2/sandboxes")
	t.add(list, "GET /sandboxes", "GET /v2/sandboxes")
	t.add(onSandbox(connect), "POST "+one+"/connect", "POST /v2"+one+"/connect", "POST "+one+"/resume")
	t.add(onSandbox(inspect), "GET "+one)
	t.add(onSandbox(kill), "DELETE "+one)
	t.add(onSandbox(setTimeout), "POST "+one+"/timeout")
	t.add(onSandbox(pause), "POST "+one+"/pause")
	t.add(onSandbox(metrics), "GET "+one+"/metrics")

	refuse := func(what, remedy string, patterns ...string) {
		t.add(func(*exchange) error { return unsupported(what, remedy) }, patterns...)
	}
	refuse("building or managing templates, or deleting snapshots", "ask the operator to add a template to the server's config",
		"/templates", "/templates/", "/v2/templates", "/v2/templates/", "/v3/templates", "/default-templates")
	refuse("snapshots or forks", "pause the sandbox, or copy its files to a new one", "/snapshots", one+"/snapshots", one+"/fork")
	refuse("volumes", "ask the operator for a template that mounts a folder", "/volumes", "/volumes/", "/volumecontent/")
	refuse("managing secrets", "ask the operator for a template that has them", "/secrets", "/secrets/")
	refuse("changing a sandbox's network", "create one with the network that you need", one+"/network")
	refuse("a retention for paused sandboxes", "ask the operator for a template with the idle_timeout that you need", one+"/paused-retention")
	t.add(noRoute, "/sandboxes/", "/v2/sandboxes/")
}

func onSandbox(handle func(*exchange, *sandbox) error) handler {
	return func(x *exchange) error {
		b, err := x.owned()
		if err != nil {
			return err
		}
		return handle(x, b)
	}
}

func (b *sandbox) identity() object {
	return object{"sandboxID": b.ID(), "templateID": b.template, "alias": b.template, "clientID": "sable", "envdVersion": envdVersion}
}

// handOver is the answer to a create or a connect.
func (x *exchange) handOver(b *sandbox) object {
	g, out := b.grantTo(x.key), b.identity()
	out["envdAccessToken"], out["trafficAccessToken"], out["domain"] = g.access, g.traffic, x.skin.domainFor(x.r, g.label)
	return out
}

func (b *sandbox) state() string {
	if b.Paused() {
		return "paused"
	}
	return "running"
}

func (b *sandbox) cpuCount() int { return int(math.Ceil(b.Limits().CPUs)) }

func (b *sandbox) detail() object {
	out, described, limits := b.identity(), b.Describe(), b.Limits()
	ends, expires := b.Term()
	out["startedAt"], out["endAt"], out["state"], out["metadata"] = described.CreatedAt, ends.UTC(), b.state(), described.Labels
	out["cpuCount"], out["memoryMB"], out["diskSizeMB"] = b.cpuCount(), limits.Memory>>20, limits.Disk>>20
	// Newer Python SDKs insist on these two.
	if out["pausedRetentionSeconds"], out["expiresAt"] = nil, nil; b.Paused() && !expires.IsZero() {
		out["pausedRetentionSeconds"], out["expiresAt"] = int(limits.IdleTimeout.Seconds()), expires.UTC()
	}
	lifecycle := object{"onTimeout": "kill", "autoResume": b.resumes}
	if b.pauses {
		lifecycle["onTimeout"] = "pause"
	}
	network := object{"allowOut": append([]string{}, b.AllowHosts()...), "denyOut": []string{everywhere}, "allowPublicTraffic": b.public}
	if b.hostMask != "" {
		network["maskRequestHost"] = b.hostMask
	}
	out["lifecycle"], out["network"], out["allowInternetAccess"] = lifecycle, network, false
	return out
}

func inspect(x *exchange, b *sandbox) error {
	out := b.detail()
	out["domain"] = x.handOver(b)["domain"]
	return x.reply(http.StatusOK, out)
}

func connect(x *exchange, b *sandbox) error {
	var in struct {
		Timeout *seconds
		Memory  *bool
	}
	var all options
	if err := cmp.Or(x.read(&in, &all), all.only("", "timeout", "memory")); err != nil {
		return err
	}
	if isFalse(in.Memory) {
		return errDiskOnly()
	}
	if in.Timeout != nil && *in.Timeout == 0 { // which would end a paused sandbox
		in.Timeout = nil
	}
	defer b.Use()()
	status := http.StatusOK
	if resumed, err := b.Resume(x.ctx(), timeoutOf(in.Timeout, b.Limits().Lifetime)); err != nil {
		return err
	} else if resumed {
		status = http.StatusCreated
	}
	return x.reply(status, x.handOver(b))
}

func kill(x *exchange, b *sandbox) error {
	if err := x.skin.service.Destroy(x.caller, b.ID()); err != nil {
		return err
	}
	return x.reply(http.StatusNoContent, nil)
}

func setTimeout(x *exchange, b *sandbox) error {
	var in struct{ Timeout *seconds }
	if err := x.read(&in); err != nil {
		return err
	} else if in.Timeout == nil {
		return fault.Invalidf("there is no timeout; give one in seconds")
	}
	defer b.Use()()
	if err := b.SetTerm(time.Duration(*in.Timeout) * time.Second); err != nil {
		return err
	}
	return x.reply(http.StatusNoContent, nil)
}

func pause(x *exchange, b *sandbox) error {
	var in struct{ Memory *bool }
	if err := x.read(&in); err != nil {
		return err
	} else if isFalse(in.Memory) {
		return errDiskOnly()
	}
	if changed, err := b.Pause(x.ctx()); err != nil {
		return err
	} else if !changed {
		return api.Conflict.Errorf("the sandbox is paused already; connect to it to resume it")
	}
	return x.reply(http.StatusNoContent, nil)
}

func metrics(x *exchange, b *sandbox) error {
	start, badStart := x.number("start", 0)
	end, badEnd := x.number("end", math.MaxInt64)
	samples, err := b.Samples(x.ctx())
	if err := cmp.Or(badStart, badEnd, err); err != nil {
		return err
	}
	out, limits := []object{}, b.Limits()
	for _, s := range samples {
		if at := s.Time.Unix(); start <= at && at <= end {
			out = append(out, object{
				"timestamp": time.Unix(at, 0).UTC(), "timestampUnix": at, "cpuCount": b.cpuCount(), "cpuUsedPct": math.Round(s.Load*1e4) / 100,
				"memUsed": s.Memory, "memTotal": limits.Memory, "memCache": 0, "diskUsed": s.Disk, "diskTotal": limits.Disk,
			})
		}
	}
	return x.reply(http.StatusOK, out)
}
