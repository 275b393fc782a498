package build

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

// maxMembers is the store's limit on the entries of an image.
const maxMembers = 1_000_000

// tree is a file, or a folder with all that it holds, as it was when it was gathered. Its entries are its own.
type tree struct {
	name    string // as it was asked for
	root    *Entry
	members []member // each folder before what it holds
}

type member struct {
	rel string
	*Entry
}

// gather lists what is at a path. It follows a link there, but none beneath.
func (j *job) gather(ctx context.Context, files Files, name string) (*tree, error) {
	at, root, err := resolve(files, name)
	if err != nil {
		return nil, err
	} else if root == nil {
		return nil, errdefs.Classf(errAbsent, "%q is not among the files to copy from; correct the path, and check that it lies in them and is not ignored", name[1:])
	}
	t := &tree{name: name, root: new(*root)}
	var hidden []string
	var walk func(rel string) error
	walk = func(rel string) error {
		names, err := files.List(path.Join(at, rel))
		for _, name := range names {
			if err = errors.Join(err, ctx.Err()); err != nil {
				break
			}
			var e *Entry
			name = path.Join(rel, name)
			switch e, err = files.Stat(path.Join(at, name)); {
			case errors.Is(err, errHidden):
				hidden, err = append(hidden, path.Join(at, name)[1:]), nil
			case errors.Is(err, fs.ErrNotExist):
				err = nil
			case err == nil && len(t.members) == maxMembers:
				err = errdefs.Invalidf("%q has more than %d entries; copy fewer", t.name, maxMembers)
			case err == nil:
				if e.standsIn {
					hidden = append(hidden, "the secrets in "+path.Join(at, name)[1:])
				}
				if t.members = append(t.members, member{name, new(*e)}); e.IsDir() {
					err = walk(name)
				}
			}
		}
		return err
	}
	if root.IsDir() {
		err = walk("")
	} else if root.standsIn {
		hidden = append(hidden, "the secrets in "+at[1:])
	}
	j.noteHidden(hidden)
	return t, err
}

var errAbsent = errdefs.Invalidf("no such file")

func (j *job) noteHidden(names []string) {
	const most = 5
	if len(names) > most {
		names = append(names[:most], "more")
	}
	if len(names) > 0 {
		j.notes = append(j.notes, errdefs.Invalidf("left out, since such files may hold credentials: %s; %s", strings.Join(names, ", "), showHidden))
	}
}

const showHidden errdefs.Text = "to put one in the image, give {Hide} '!NAME'"

func (t *tree) all() []member { return append([]member{{"", t.root}}, t.members...) }

// digest stands for all of the tree but its times. If quick, it reads no content that has a name.
// Content that it has read is checked when it is read again, so that no layer differs from its key.
func (t *tree) digest(ctx context.Context, quick bool) (string, error) {
	sum := sha256.New()
	for _, m := range t.all() {
		content := m.Content
		if m.Typeflag == tar.TypeReg && (content == "" || !quick) {
			if err := errors.Join(ctx.Err(), m.pin(path.Join(t.name, m.rel))); err != nil {
				return "", err
			}
			content = m.sum
		}
		fmt.Fprintf(sum, "%q %c %o %d %d %q %d %d %q %s\n", m.rel, m.Typeflag, m.Mode, m.Uid, m.Gid, m.Linkname, m.Devmajor, m.Devminor, m.PAXRecords, content)
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// pin fills in sum, and has Open hold to it.
func (e *Entry) pin(name string) error {
	if e.sum != "" {
		return nil
	}
	open := e.Open
	r, err := open()
	if err != nil {
		return err
	}
	defer r.Close()
	sum := sha256.New()
	changed := errdefs.Invalidf("%q changed while it was read; build again when nothing writes to it", name[1:])
	if n, err := io.Copy(sum, io.LimitReader(r, e.Size+1)); err != nil {
		return err
	} else if n != e.Size {
		return changed
	}
	if e.sum = hex.EncodeToString(sum.Sum(nil)); e.Content == "" {
		e.Open = func() (io.ReadCloser, error) {
			r, err := open()
			return &checkedReader{ReadCloser: r, left: e.Size, sum: sha256.New(), want: e.sum, changed: changed}, err
		}
	}
	return nil
}

// checkedReader fails where the content turns out not to be the one that is wanted.
type checkedReader struct {
	io.ReadCloser
	left    int64
	sum     hash.Hash
	want    string
	changed error
}

func (r *checkedReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.sum.Write(p[:n])
	if r.left -= int64(n); r.left < 0 || errors.Is(err, io.EOF) && hex.EncodeToString(r.sum.Sum(nil)) != r.want {
		return 0, r.changed
	}
	return n, err
}
