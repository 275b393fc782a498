package packages

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
)

const maxLocalFiles = 20_000 // in one folder

var (
	// distribution matches the name of a wheel or a source archive. Its first group is the package's name.
	distribution = pattern(`(?i)^([a-z0-9][\w.-]*?)-v?\d[\w.+!-]*\.(?:whl|zip|tar\.gz|tgz)$`)
	// localURL matches only where parseLine has vetted a path, and not within another URL or an option's value.
	localURL = pattern(`(?m)^((?:(?:build-)?constraint=)?(?:--find-links=|\w[^@\n]* @ )?)(file:///\S*)`)
)

// Local is the wheels and source archives of this machine that a package layer may be installed from.
// The installer is shown nothing else of their folders.
type Local []localPlace

// localPlace is a folder of distributions, or a single one.
type localPlace struct {
	url        string
	folder     bool
	configured bool // pip's configuration names it
	files      []localFile
}

type localFile struct {
	name, path string // the path holds no link
	within     string // the writable folder that it lies in, or ""
	info       fs.FileInfo
}

// Exposure says where a sandbox may have left links, and what is hidden from it there.
type Exposure struct {
	Writable []string
	Hides    func(hostPath string) bool
}

// FindLocal lists the files that a key of pip's, and pip's configuration, name.
func FindLocal(key Key, exposure Exposure) (local Local, err error) {
	entries, err := pipEntries()
	if err != nil {
		return nil, err
	}
	for _, text := range strings.Fields(lastValues(entries)["find-links"]) {
		if !isLocal(text) {
			continue
		}
		place, err := exposure.list(fileURL(localPath(text)))
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // pip goes on without a folder that is missing
			return nil, errdefs.Invalidf("cannot use %s, which pip's find-links names: %w; name a folder of wheels there", quoted(text), err)
		}
		if place.configured = true; len(place.files) > 0 {
			local = append(local, place)
		}
	}
	lines := strings.Join(slices.Concat(key.Options, key.Requirements, key.Constraints, key.Settings), "\n")
	if !strings.Contains(lines, "file:") {
		return local, nil
	}
	for _, match := range localURL().FindAllStringSubmatch(lines, -1) {
		text := match[2]
		place, err := exposure.list(text)
		if err != nil {
			return nil, errdefs.Invalidf("cannot install from %s: %w; name a wheel, a source archive or a folder of those", quoted(localPath(text)), err)
		}
		local = append(local, place)
	}
	return local, nil
}

func (e Exposure) list(location string) (place localPlace, err error) {
	defer func() {
		if inner, ok := errors.AsType[*fs.PathError](err); ok {
			err = inner.Err
		}
	}()
	top := localPath(location)
	info, err := os.Stat(top)
	if err != nil {
		return place, err
	}
	place = localPlace{url: location, folder: info.IsDir()}
	within := mounts.WritableOnPath(top, e.Writable)
	if !place.folder {
		file, err := e.examine(top, within)
		place.files = []localFile{file}
		return place, err
	}
	if _, err := mounts.ResolveWithin(top, within); err != nil {
		return place, err
	}
	entries, err := os.ReadDir(top)
	if len(entries) > maxLocalFiles {
		err = fmt.Errorf("it has more than %d entries", maxLocalFiles)
	}
	for _, entry := range entries {
		if err != nil {
			break
		}
		if file, refused := e.examine(filepath.Join(top, entry.Name()), within); refused == nil {
			place.files = append(place.files, file)
		}
	}
	return place, err
}

// examine passes a distribution that the installer may read.
func (e Exposure) examine(path, within string) (f localFile, err error) {
	f = localFile{name: filepath.Base(path), within: within}
	if !distribution().MatchString(f.name) {
		return f, errors.New("its name is not that of a wheel or a source archive")
	}
	if f.path, err = mounts.ResolveWithin(path, within); err != nil {
		return f, err
	}
	// Whoever made a link could have any file installed, and then read it.
	if filepath.Base(f.path) != f.name {
		return f, errors.New("it is a link to a file of another name")
	}
	if within != "" && e.Hides(f.path) {
		return f, errors.New("it is hidden from the sandbox")
	}
	if f.info, err = mounts.StatWithoutLinks(f.path, within); err == nil && !f.info.Mode().IsRegular() {
		err = errors.New("it is not a regular file")
	}
	return f, err
}

// AddTo makes a package layer one for these places alone, which is installed again when their files change.
func (l Local) AddTo(key *Key) {
	if len(l) == 0 {
		return
	}
	stamps := []any{key.Source}
	for _, place := range l {
		if place.configured {
			key.Folders = append(key.Folders, place.url)
		}
		for _, f := range place.files {
			stamps = append(stamps, f.path, f.info.Size(), f.info.ModTime().UnixNano())
		}
	}
	key.Source = digest(stamps)[:idLength]
}

// isLocal reports whether pip takes a location for one on this machine.
func isLocal(location string) bool {
	return strings.HasPrefix(location, "file:") || !strings.Contains(location, "://")
}

// localPath takes a path or a file URL.
func localPath(location string) string {
	if u, err := url.Parse(location); err == nil && u.Scheme == "file" {
		location = u.Opaque + u.Path
		if rest := strings.TrimPrefix(location, "/"); filepath.VolumeName(rest) != "" { // /C:/wheels
			location = rest
		}
	}
	return filepath.FromSlash(expandHome(location))
}

// fileURL is the normal form of a path.
func fileURL(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	return (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}).String()
}
