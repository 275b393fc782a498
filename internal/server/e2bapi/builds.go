package e2bapi

import (
	"cmp"
	"log/slog"
	"math"
	"net/http"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/httpx"
	"github.com/sable/sable/internal/server/service"
)

func addBuild(x *exchange) error {
	var in struct {
		Name, Alias        string
		Tags               []string
		CPUCount, MemoryMB uint32
	}
	var all options
	if err := x.read(&in, &all); err != nil {
		return err
	}
	name := cmp.Or(in.Name, in.Alias)
	ref, err := service.ParseReference(x.caller, name)
	if err := cmp.Or(err, all.only("", "name", "alias", "tags", "cpuCount", "memoryMB")); err != nil {
		return err
	} else if isStock(ref.Name) {
		return errdefs.Invalidf("%s stands for one of the operator's templates; choose another name", ref.Name)
	}
	t, b, err := x.server.service.AddBuild(x.ctx(), x.caller, service.NewBuild{Reference: name, Tags: in.Tags, CPUs: float64(in.CPUCount), Memory: int64(in.MemoryMB) << 20})
	if err != nil {
		return err
	}
	out := x.namesOf(t)
	out["buildID"], out["tags"] = b.ID, b.Tags
	return x.reply(http.StatusAccepted, out)
}

// registryLogin is a secret, which no message or record may hold.
type registryLogin struct{ Type, Username, Password, ServiceAccountJSON string }

// apply sets how the base image's registry is signed in to.
func (l *registryLogin) apply(base *service.Base) error {
	switch l.Type {
	case "registry":
		base.Username, base.Password = l.Username, l.Password
	case "gcp":
		base.Username, base.Password = "_json_key", l.ServiceAccountJSON
	case "aws":
		return unsupported("AWS keys for a registry", "give the username AWS, with the password from `aws ecr get-login-password`")
	default:
		return unsupported("that type of fromImageRegistry", "give a username and a password")
	}
	if base.Username == "" || base.Password == "" || base.Image == "" {
		return errdefs.Invalidf("fromImageRegistry lacks a username, a password or an image; give all three")
	}
	return nil
}

func startBuild(x *exchange) error {
	in := new(recipe)
	var all options
	if err := x.read(in, &all); err != nil {
		return err
	}
	if err := cmp.Or(all.only("", "fromImage", "fromTemplate", "fromImageRegistry", "steps", "force", "startCmd", "readyCmd"), in.check()); err != nil {
		return err
	}
	svc := x.server.service
	base := service.Base{Image: in.FromImage, Template: templateNamed(svc, in.FromTemplate)}
	if isStock(in.FromTemplate) {
		base.Fallback = config.StockImage
	}
	if in.FromImageRegistry != nil {
		if err := in.FromImageRegistry.apply(&base); err != nil {
			return err
		}
	}
	release, err := svc.Buffer(x.caller, in.size()) // it outlives the request
	if err != nil {
		return err
	}
	err = svc.StartBuild(x.ctx(), x.caller, x.r.PathValue("id"), x.r.PathValue("build"), service.Recipe{Base: base, NoCache: in.Force, Steps: in.follow, Release: release})
	if err != nil {
		return errdefs.Classf(err, "%s", errdefs.Spelling(fieldName).Message(err))
	}
	return x.reply(http.StatusAccepted, nil)
}

func buildStatus(x *exchange) error {
	query, svc := x.r.URL.Query(), x.server.service
	offset, badOffset := httpx.Number(query, "logsOffset", 0)
	limit, badLimit := pageLimit(query)
	var level slog.Level
	if text := cmp.Or(query.Get("level"), "debug"); level.UnmarshalText([]byte(text)) != nil {
		return errdefs.Invalidf("level is %.40q; give debug, info, warn or error", text)
	}
	t, err := x.built()
	if err := cmp.Or(badOffset, badLimit, err); err != nil {
		return err
	}
	b, lines, err := svc.BuildLog(x.caller, t.ID, x.r.PathValue("build"), level, int(min(offset, math.MaxInt32)), limit)
	if err != nil {
		return err
	}
	entries := []object{}
	for _, l := range lines {
		entries = append(entries, object{"timestamp": l.Time, "level": strings.ToLower(l.Level.String()), "message": l.Message, "step": l.Step})
	}
	out := object{"templateID": t.ID, "buildID": b.ID, "status": b.Status, "logs": []string{}, "logEntries": entries}
	if b.Status == service.BuildError {
		reason := object{"message": b.Failure}
		if b.FailedStep != "" {
			reason["step"] = b.FailedStep
		}
		out["reason"] = reason
	}
	return x.reply(http.StatusOK, out)
}
