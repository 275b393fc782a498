package service

import (
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image/owner"
)

// errNoBuilt is the same whether there is none or it is another tenant's, even to an admin.
func errNoBuilt() error {
	return errdefs.Classf(ErrNoTemplate, "you have built no such template; list yours, or build it")
}

func errNoBuild() error {
	return errdefs.Classf(ErrNotFound, "the template has no such build; list its builds")
}

func errNoTag(t *Built, tag string) error {
	return errdefs.Classf(ErrNoTemplate, "the template %s has no ready build with the tag %s; name another tag, or build it", t.Name, cmp.Or(tag, DefaultTag))
}

// findBuilt passes over a reference's tag.
func (s *Service) findBuilt(c Caller, reference string) (*shelf, *Built, error) {
	sh, err := s.shelfOf(c.Tenant)
	if err != nil {
		return nil, nil, err
	}
	ref, err := ParseReference(c, reference)
	if err != nil {
		return nil, nil, errNoBuilt()
	}
	t, err := sh.find(ref.Name)
	if t == nil && err == nil {
		err = errNoBuilt()
	}
	return sh, t, err
}

func (s *Service) changeBuilt(ctx context.Context, c Caller, reference string, edit func(*shelf, *Built) error) error {
	sh, t, err := s.findBuilt(c, reference)
	if err != nil {
		return err
	}
	return sh.change(ctx, t.ID, func(t *Built) error { return edit(sh, t) })
}

// Built returns one of the caller's templates, whatever tag the reference has.
func (s *Service) Built(c Caller, reference string) (*Built, error) {
	_, t, err := s.findBuilt(c, reference)
	return t, err
}

// AllBuilt returns the caller's templates, oldest first.
func (s *Service) AllBuilt(c Caller) ([]*Built, error) {
	sh, err := s.shelfOf(c.Tenant)
	if err != nil {
		return nil, err
	}
	return sh.all()
}

// AssignTags points tags at the build that target means, and returns that and the tags as they are kept.
func (s *Service) AssignTags(ctx context.Context, c Caller, target string, tags []string) (b *Build, _ []string, err error) {
	ref, badTarget := ParseReference(c, target)
	tags, badTags := parseTags(tags)
	if err := cmp.Or(badTarget, badTags); err != nil {
		return nil, nil, err
	}
	defer s.sweepShelf(owner.ID(c.Tenant))
	err = s.changeBuilt(ctx, c, target, func(_ *shelf, t *Built) error {
		if b = t.Tagged(ref.Tag); b == nil {
			return errNoTag(t, ref.Tag)
		}
		t.assign(b, tags)
		t.Updated = time.Now().UTC()
		return t.checkRoom(nil)
	})
	return b, tags, err
}

// RemoveTags passes over a tag that the template lacks.
func (s *Service) RemoveTags(ctx context.Context, c Caller, reference string, tags []string) error {
	tags, err := parseTags(tags)
	if err != nil {
		return err
	} else if slices.Contains(tags, DefaultTag) {
		return errdefs.Invalidf("the tag %s cannot be removed; assign it to another build, or delete the template", DefaultTag)
	}
	defer s.sweepShelf(owner.ID(c.Tenant))
	return s.changeBuilt(ctx, c, reference, func(_ *shelf, t *Built) error {
		for _, tag := range tags {
			delete(t.Tags, tag)
		}
		t.Updated = time.Now().UTC()
		return nil
	})
}

// DeleteBuilt removes a whole template, whatever tag the reference has. A build of it that is running stops.
func (s *Service) DeleteBuilt(ctx context.Context, c Caller, reference string) error {
	sh, t, err := s.findBuilt(c, reference)
	if err != nil {
		return err
	}
	for _, sb := range s.Sandboxes(Caller{Tenant: c.Tenant}) {
		if from, _ := sb.Origin(); from != nil && from.ID == t.ID {
			return errdefs.Invalidf("the sandbox %s comes from that template; end it first", sb.ID())
		}
	}
	defer s.sweepShelf(owner.ID(c.Tenant))
	return sh.locked(ctx, func() error {
		err := os.Remove(sh.path(recordsFolder, t.ID))
		if os.IsNotExist(err) {
			return errNoBuilt()
		}
		return storageError(err)
	})
}
