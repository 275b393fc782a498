package service

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
)

// A built template is one that a tenant has made, unlike the config's. It has a name and builds,
// and each of its tags points at one build that is ready. These types are its stored record.

// DefaultTag is the tag of a reference that has none.
const DefaultTag = "default"

const (
	maxBuiltName = 128
	maxTags      = 100 // of one template
	// maxHistory bounds the builds of a template that have ended, and that no tag points at.
	maxHistory = 20
)

// BuildStatus is how far a build has come.
type BuildStatus string

// A build waits for its uploads and its recipe, and then ends as ready or as an error.
const (
	BuildWaiting  BuildStatus = "waiting"
	BuildBuilding BuildStatus = "building"
	BuildReady    BuildStatus = "ready"
	BuildError    BuildStatus = "error"
)

// Built is a tenant's template.
type Built struct {
	Format      int       `json:"format"`
	ID          string    `json:"id"`
	Name        string    `json:"name"`
	Created     time.Time `json:"created"`
	Updated     time.Time `json:"updated"`
	Spawns      int       `json:"spawns"`
	LastSpawned time.Time `json:"last_spawned,omitzero"`
	BuildCount  int       `json:"build_count"`
	// Builds has the oldest first, and always one.
	Builds []*Build       `json:"builds"`
	Tags   map[string]Tag `json:"tags"`
	// Uploads says when each was last asked for.
	Uploads map[string]time.Time `json:"uploads"`
}

// Tag points at a build that is ready.
type Tag struct {
	Build    string    `json:"build"`
	Assigned time.Time `json:"assigned"`
}

// Build is one version of a template. It keeps its image only while a tag points at it.
type Build struct {
	ID      string      `json:"id"`
	Status  BuildStatus `json:"status"`
	Created time.Time   `json:"created"`
	Updated time.Time   `json:"updated"`
	// Tags move to it once it is ready.
	Tags []string `json:"tags"`
	// Parent names the config's template whose policy holds for the build and its sandboxes, as that is when they start.
	Parent string `json:"parent,omitempty"`
	// These lower the parent's limits, unless they are 0.
	CPUs   float64 `json:"cpus,omitempty"`
	Memory int64   `json:"memory_bytes,omitempty"`
	Settings

	// Partial says that a build which failed has an image of the steps before that.
	Partial    bool   `json:"partial,omitempty"`
	Failure    string `json:"failure,omitempty"`
	FailedStep string `json:"failed_step,omitempty"`
}

// Settings are what a build leaves beside its files.
type Settings struct {
	User string `json:"user,omitempty"`
	Dir  string `json:"dir,omitempty"` // "" for the user's home
	// Env is for steps, and for Start and Ready. Other calls go without it, since it may hold a build's tokens.
	Env map[string]string `json:"env,omitempty"`
	// Start runs in the background of each new sandbox, which is handed out once Ready succeeds. Either may be empty.
	Start []string `json:"start,omitempty"`
	Ready []string `json:"ready,omitempty"`
}

func (b *Build) ended() bool { return b.Status == BuildReady || b.Status == BuildError }

func (b *Build) fail(step, why string) {
	b.Status, b.Updated, b.FailedStep, b.Failure = BuildError, time.Now().UTC(), step, why
}

// Build returns nil if the template has none with that ID.
func (t *Built) Build(id string) *Build {
	if i := slices.IndexFunc(t.Builds, func(b *Build) bool { return b.ID == id }); i >= 0 {
		return t.Builds[i]
	}
	return nil
}

// Tagged returns the build that a tag points at, or nil. The ID of such a build will do for a tag.
func (t *Built) Tagged(tag string) *Build {
	if len(t.TagsOf(tag)) > 0 {
		return t.Build(tag)
	}
	return t.Build(t.Tags[cmp.Or(tag, DefaultTag)].Build)
}

// TagsOf returns the tags that point at a build, in order.
func (t *Built) TagsOf(build string) []string {
	tags := []string{}
	for _, name := range slices.Sorted(maps.Keys(t.Tags)) {
		if t.Tags[name].Build == build {
			tags = append(tags, name)
		}
	}
	return tags
}

// checkRoom refuses tags that would be too many.
func (t *Built) checkRoom(tags []string) error {
	all := slices.AppendSeq(slices.Clone(tags), maps.Keys(t.Tags))
	slices.Sort(all)
	if len(slices.Compact(all)) > maxTags {
		return errdefs.Invalidf("the template would have more than %d tags; remove some first", maxTags)
	}
	return nil
}

func (t *Built) assign(b *Build, tags []string) {
	for _, name := range tags {
		t.Tags[name] = Tag{Build: b.ID, Assigned: time.Now().UTC()}
	}
}

// trim forgets the oldest builds beyond maxHistory, and the uploads that the latest build had no use for.
func (t *Built) trim() {
	history := 0
	for i, b := range slices.Backward(t.Builds) {
		if b.ended() && len(t.TagsOf(b.ID)) == 0 {
			history++
			if history > maxHistory {
				t.Builds = slices.Delete(t.Builds, i, i+1)
			}
		}
	}
	if !slices.ContainsFunc(t.Builds, func(b *Build) bool { return !b.ended() }) {
		latest := t.Builds[len(t.Builds)-1]
		maps.DeleteFunc(t.Uploads, func(_ string, asked time.Time) bool { return asked.Before(latest.Created) })
	}
}

// Reference names a built template, and perhaps one of its tags.
type Reference struct{ Name, Tag string }

// ParseReference reads [TENANT/]NAME[:TAG], in which NAME may be a template's ID. Another tenant's is no name at all.
func ParseReference(c Caller, text string) (Reference, error) {
	plain := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), strings.ToLower(c.Tenant)+"/")
	name, tag, tagged := strings.Cut(plain, ":")
	if !isWord(name, "") || tagged && !isWord(tag, ".") {
		return Reference{}, errdefs.Invalidf("%.200q is not a name for a template of yours; write NAME or NAME:TAG, each with up to %d letters, digits, - and _", text, maxBuiltName)
	}
	return Reference{name, tag}, nil
}

func isWord(text, also string) bool {
	return text != "" && len(text) <= maxBuiltName && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-_"+also) == ""
}

// parseTags returns them in order, each once. One may be written as a whole reference.
func parseTags(given []string) (tags []string, err error) {
	for _, text := range given {
		tag := strings.ToLower(strings.TrimSpace(text[strings.LastIndex(text, ":")+1:]))
		if !isWord(tag, ".") || isBuildID(tag) {
			return nil, errdefs.Invalidf("%.200q cannot be a tag; use up to %d letters, digits, -, _ and ., but no UUID", text, maxBuiltName)
		}
		tags = append(tags, tag)
	}
	slices.Sort(tags)
	return slices.Compact(tags), nil
}
