package service

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
)

// An upload is an archive of files for builds. Its key is the tenant's own choice, and says nothing of its bytes.

// maxUploads bounds those of one template.
const maxUploads = 2 * MaxSteps

func checkUploadKey(key string) error {
	if len(key) != 64 || strings.Trim(key, "0123456789abcdef") != "" {
		return errdefs.Invalidf("%.100q is not the hash of a step's files; give 64 hex digits in lower case", key)
	}
	return nil
}

// WantUpload notes that the next build of a template needs an upload, and reports whether the tenant has that already.
func (s *Service) WantUpload(ctx context.Context, c Caller, template, key string) (present bool, err error) {
	if err := checkUploadKey(key); err != nil {
		return false, err
	}
	err = s.changeBuilt(ctx, c, template, func(sh *shelf, t *Built) error {
		t.Uploads[key] = time.Now().UTC()
		if len(t.Uploads) > maxUploads {
			return errdefs.Invalidf("the template has asked for %d uploads since its last build; build it, or delete it", maxUploads)
		}
		_, err := os.Stat(sh.path(uploadsFolder, key))
		present = err == nil
		return nil
	})
	return present, err
}

// Upload stores size bytes under a key that WantUpload was given, in place of any that had it.
func (s *Service) Upload(ctx context.Context, c Caller, key string, size int64, content io.Reader) error {
	if err := checkUploadKey(key); err != nil {
		return err
	}
	sh, err := s.shelfOf(c.Tenant)
	if err != nil {
		return err
	}
	var part *os.File
	err = sh.locked(ctx, func() error {
		if err := s.checkStorage(c, sh, size); err != nil {
			return err
		}
		if part, err = lockfile.Own(sh.path(partsFolder, rand.Text())); err != nil {
			return storageError(err)
		}
		return storageError(part.Truncate(size)) // so that it counts in full from now on
	})
	if part != nil {
		defer func() { _ = lockfile.Remove(part) }() // it has another name if all went well
	}
	if err != nil {
		return err
	}
	if _, err = io.CopyN(part, content, size); err == nil {
		err = errors.Join(part.Sync(), os.Rename(part.Name(), sh.path(uploadsFolder, key)))
	}
	if errors.As(err, new(*os.PathError)) || errors.As(err, new(*os.LinkError)) {
		return storageError(err)
	}
	return err
}
