// Package exports copies a file that a model hands over from its sandbox to SABLE_HOME.
// The model chooses only a part of the copy's name, and nothing is ever overwritten.
package exports

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/statedir"
)

// What one owner may export: a set of tools in its life, or a tenant at one time.
const (
	MaxBytes = 1 << 30
	MaxFiles = 1000
)

const maxName = 200 // bytes

// Name returns the name for the copy of a sandbox's file. It is a plain name on any
// system, is not hidden, and has nothing that a shell or a link would act on.
func Name(guestPath string) string {
	name := strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Letter, unicode.Number, unicode.Mark) || strings.ContainsRune("._-+", r) {
			return r
		}
		return '_'
	}, path.Base(guestPath))
	name = strings.ToValidUTF8(name[max(len(name)-maxName, 0):], "") // the end has the extension
	name = strings.TrimRight(name, ".")
	if name == "" || name[0] == '.' || name[0] == '-' || !filepath.IsLocal(name) {
		name = "_" + name
	}
	return name
}

// Used is what an owner has exported.
type Used struct {
	Bytes int64
	Files int
}

// Save makes a new private file of what download writes, and counts it. If that fails, nothing is left.
func (u *Used) Save(file string, download func(io.Writer) error) error {
	if u.Files >= MaxFiles {
		return fmt.Errorf("%d files have been exported, which is the most; tell the user", MaxFiles)
	}
	out := &bounded{room: MaxBytes - u.Bytes}
	if space, err := statedir.SpaceOf(file); err == nil && space.Total > 0 {
		out.room = min(out.room, space.Free/2)
	}
	var err error
	if out.file, err = os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return statedir.Explain(err)
	}
	if err := errors.Join(download(out), out.file.Close()); err != nil {
		return errors.Join(statedir.Explain(err), os.Remove(file))
	}
	u.Bytes, u.Files = u.Bytes+out.size, u.Files+1
	return nil
}

type bounded struct {
	file       *os.File
	size, room int64
}

func (b *bounded) Write(p []byte) (int, error) {
	b.size += int64(len(p))
	if b.size > b.room {
		return 0, fmt.Errorf("the file is larger than the %s that there is room left to export; compress it, or export less", bytesize.Format(max(b.room, 0)))
	}
	return b.file.Write(p)
}
