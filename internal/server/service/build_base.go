package service

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/owner"
)

// Base is what a build starts from: an image, or else a template, which is the config's or the tenant's own.
type Base struct {
	Image, Template string
	// Fallback is the image to take if the config's template has none.
	Fallback string
	// These sign in to the image's registry. They are used for one pull, and never kept.
	Username, Password string
}

// base is a Base that the tenant may use.
type base struct {
	parent string  // see Build.Parent
	from   *origin // nil unless it is a built template
	image  string
	own    bool // the image is the parent's, and so the operator's to pull
}

func (s *Service) findBase(t *tenant, asked Base) (*base, error) {
	if len(t.entry.BaseImages) == 0 {
		return nil, errdefs.Classf(ErrForbidden, "you may not build templates; ask the operator for base_images")
	}
	if asked.Image != "" {
		parent, err := s.template(t, t.entry.BuildTemplate)
		if err != nil {
			return nil, errdefs.Classf(ErrForbidden, "none of your templates is the one to build under; ask the operator for a build_template")
		}
		return imageBase(t, parent, asked.Image)
	}
	parent, err := s.template(t, asked.Template)
	if err != nil {
		from, builtErr := s.findOrigin(t, asked.Template)
		if from == nil {
			return nil, cmp.Or(builtErr, err)
		}
		return &base{parent: from.build.Parent, from: from, image: from.imageName()}, nil
	}
	switch spec := parent.Spec; {
	case spec.Build != nil || len(slices.Concat(spec.Setup, spec.Packages.Apt, spec.Packages.Pip, spec.Packages.NPM)) > 0:
		return nil, errdefs.Unsupportedf("the template %s has packages, a build or a setup, which your build cannot take along; start from an image", parent.Template)
	case spec.Image != "" && spec.Image != backend.HostImage:
		return imageBase(t, parent, spec.Image)
	case asked.Fallback != "":
		return imageBase(t, parent, asked.Fallback)
	}
	return nil, errdefs.Unsupportedf("the template %s names no image that a build could start from; start from an image", parent.Template)
}

// imageBase allows the tenant's base_images, and the image that its sandboxes of that template have anyway.
func imageBase(t *tenant, parent *template, text string) (*base, error) {
	name, err := image.ParseName(text)
	if err != nil {
		return nil, err
	}
	own, _ := image.ParseName(parent.Spec.Image) // it may have none
	b := &base{parent: parent.Template, image: name.Short, own: own.Short == name.Short}
	if !b.own && !slices.ContainsFunc(t.entry.BaseImages, func(pattern string) bool { return allowsImage(pattern, name) }) {
		return nil, errdefs.Classf(ErrForbidden, "you may not build from %s; use one of [%s], or ask the operator to add it to base_images", name.Short, strings.Join(t.entry.BaseImages, ", "))
	}
	return b, nil
}

// beneath stands for the * of a pattern. With one part, it would be taken for an official image of Docker's.
const beneath = "any/any:any"

// parseImagePattern reads an item of base_images.
func parseImagePattern(pattern string) (_ image.Name, isPrefix bool, err error) {
	if prefix, ok := strings.CutSuffix(pattern, "/*"); ok {
		pattern, isPrefix = prefix+"/"+beneath, true
	}
	name, err := image.ParseName(pattern)
	return name, isPrefix, err
}

func allowsImage(pattern string, name image.Name) bool {
	allowed, isPrefix, err := parseImagePattern(pattern)
	repository := name.Ref.Context()
	switch {
	case err != nil, owner.IsBuilt(name.Short), strings.Contains(repository.RepositoryStr(), ".."):
		return false
	case isPrefix:
		return strings.HasPrefix(name.Full(), strings.TrimSuffix(allowed.Full(), beneath))
	case strings.ContainsAny(pattern[strings.LastIndex(pattern, "/")+1:], ":@"):
		return name.Full() == allowed.Full()
	}
	return repository.Name() == allowed.Ref.Context().Name()
}

func (s *Service) checkBaseImages() error {
	for tenant, entry := range s.config.Tenants {
		for _, pattern := range entry.BaseImages {
			if _, _, err := parseImagePattern(pattern); err != nil {
				return errdefs.Invalidf("%s: tenant %s has %q in base_images; write a NAME, a NAME:TAG, or a PREFIX/* such as docker.io/*", s.config.Path, tenant, pattern)
			}
		}
	}
	return nil
}
