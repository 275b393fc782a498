package e2bapi

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/server/service"
)

func (s *Server) addTemplateRoutes() {
	const one = "/templates/{id}"
	t := &s.control
	t.add(addBuild, "POST /v3/templates")
	t.add(offerUpload, "GET "+one+"/files/{hash}")
	t.add(takeUpload, uploadPattern)
	t.add(startBuild, "POST /v2"+one+"/builds/{build}")
	t.add(buildStatus, "GET "+one+"/builds/{build}/status")
	t.add(listTemplates, "GET /templates", "GET /v2/templates")
	t.add(inspectTemplate, "GET /v2"+one)
	t.add(inspectPart, "GET "+one+"/{part}")
	t.add(deleteTemplate, "DELETE "+one)
	t.add(assignTags, "POST /templates/tags")
	t.add(removeTags, "DELETE /templates/tags")
	t.add(noRoute, "/templates", "/templates/", "/v2/templates", "/v2/templates/", "/v3/templates", "/default-templates")
}

// isStock reports whether name is one of E2B's own templates.
func isStock(name string) bool { return name == "base" || name == "code-interpreter-v1" }

// templateNamed returns the service's name for a template. E2B's own mean the default, unless the config has them.
func templateNamed(svc *service.Service, name string) string {
	if isStock(name) && !svc.Defines(name) {
		return ""
	}
	return name
}

// inspectPart serves three routes, whose patterns would overlap.
func inspectPart(x *exchange) error {
	switch id, part := x.r.PathValue("id"), x.r.PathValue("part"); {
	case id == "aliases":
		return inspectAlias(x, part)
	case part == "tags":
		return listTags(x)
	case part == "builds":
		return listBuilds(x)
	}
	return noRoute(x)
}

// inspectAlias finds only what a sandbox could start from, since programs build a template unless it exists.
func inspectAlias(x *exchange, name string) error {
	svc := x.server.service
	template, err := svc.Template(x.caller, templateNamed(svc, name))
	if errors.Is(err, service.ErrForbidden) { // which the SDKs would take for a yes
		return errdefs.Classf(service.ErrNoTemplate, "%s", err)
	} else if err != nil {
		return err
	}
	return x.reply(http.StatusOK, object{"templateID": cmp.Or(template.BuiltID(), name), "public": false})
}

func (x *exchange) built() (*service.Built, error) {
	return x.server.service.Built(x.caller, x.r.PathValue("id"))
}

// namesOf returns a template's fields that name it.
func (x *exchange) namesOf(t *service.Built) object {
	return object{"templateID": t.ID, "public": false, "aliases": []string{t.Name}, "names": []string{x.caller.Tenant + "/" + t.Name}}
}

func (x *exchange) describeBuild(b *service.Build) object {
	limits := x.server.service.BuildLimits(x.caller, b)
	return object{
		"buildID": b.ID, "status": b.Status, "createdAt": b.Created, "updatedAt": b.Updated, "envdVersion": envdVersion,
		"cpuCount": int(math.Ceil(limits.CPUs)), "memoryMB": limits.Memory >> 20, "diskSizeMB": limits.Disk >> 20,
	}
}

// describeTemplate has the fields of both of E2B's forms. Those of a build are the default one's, or else the latest's.
func (x *exchange) describeTemplate(t *service.Built) object {
	latest, usual := t.Builds[len(t.Builds)-1], t.Tagged("")
	out := x.describeBuild(cmp.Or(usual, latest))
	maps.Copy(out, x.namesOf(t))
	delete(out, "status")
	out["createdAt"], out["updatedAt"], out["createdBy"], out["isDefault"] = t.Created, t.Updated, nil, false
	out["spawnCount"], out["lastSpawnedAt"], out["buildCount"], out["buildStatus"] = t.Spawns, nil, t.BuildCount, latest.Status
	if t.Spawns > 0 {
		out["lastSpawnedAt"] = t.LastSpawned
	}
	if usual != nil {
		out["defaultBuild"] = x.describeBuild(usual)
	}
	return out
}

func inspectTemplate(x *exchange) error {
	t, err := x.built()
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, x.describeTemplate(t))
}

func listTemplates(x *exchange) error {
	all, err := x.server.service.AllBuilt(x.caller)
	if err != nil {
		return err
	}
	return replyPage(x, all, false, func(t *service.Built) time.Time { return t.Created }, x.describeTemplate)
}

func listBuilds(x *exchange) error {
	t, err := x.built()
	if err != nil {
		return err
	}
	listed := func(name string) []string {
		return strings.FieldsFunc(strings.ToLower(strings.Join(x.r.URL.Query()[name], ",")), func(r rune) bool { return r == ',' || r == ' ' })
	}
	statuses, tags := listed("statuses"), listed("tags")
	for _, status := range statuses {
		if !slices.Contains([]string{"waiting", "building", "ready", "error"}, status) {
			return errdefs.Invalidf("%.40q is not the status of a build; give waiting, building, ready or error", status)
		}
	}
	picked := slices.DeleteFunc(slices.Clone(t.Builds), func(b *service.Build) bool {
		return len(statuses) > 0 && !slices.Contains(statuses, string(b.Status)) ||
			len(tags) > 0 && !slices.ContainsFunc(t.TagsOf(b.ID), func(tag string) bool { return slices.Contains(tags, tag) })
	})
	return replyPage(x, picked, false, func(b *service.Build) time.Time { return b.Created }, func(b *service.Build) object {
		out := x.describeBuild(b)
		out["tags"] = t.TagsOf(b.ID)
		return out
	})
}

func deleteTemplate(x *exchange) error {
	if err := x.server.service.DeleteBuilt(x.ctx(), x.caller, x.r.PathValue("id")); err != nil {
		return err
	}
	return x.reply(http.StatusNoContent, nil)
}

func listTags(x *exchange) error {
	t, err := x.built()
	if err != nil {
		return err
	}
	out := []object{}
	for _, name := range slices.Sorted(maps.Keys(t.Tags)) {
		out = append(out, object{"tag": name, "buildID": t.Tags[name].Build, "createdAt": t.Tags[name].Assigned})
	}
	return x.reply(http.StatusOK, out)
}

// tagRequest is the body of both calls on tags.
type tagRequest struct {
	Target, Name string
	Tags         []string
}

func (x *exchange) readTags() (in tagRequest, err error) {
	if err = x.read(&in); err == nil && len(in.Tags) == 0 {
		err = errdefs.Invalidf("there are no tags; give one or more")
	}
	return in, err
}

func assignTags(x *exchange) error {
	in, err := x.readTags()
	if err != nil {
		return err
	}
	b, tags, err := x.server.service.AssignTags(x.ctx(), x.caller, in.Target, in.Tags)
	if err != nil {
		return err
	}
	return x.reply(http.StatusCreated, object{"buildID": b.ID, "tags": tags})
}

func removeTags(x *exchange) error {
	in, err := x.readTags()
	if err == nil {
		err = x.server.service.RemoveTags(x.ctx(), x.caller, in.Name, in.Tags)
	}
	if err != nil {
		return err
	}
	return x.reply(http.StatusNoContent, nil)
}
