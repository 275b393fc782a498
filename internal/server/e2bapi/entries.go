package e2bapi

import (
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/server/service"
)

const (
	filesystemPath = "/filesystem.Filesystem/"
	// metadataPrefix makes a file's metadata the extended attributes "user.e2b.NAME".
	metadataPrefix = "e2b."
)

func (s *Server) addFileRoutes() {
	s.envd.add(download, "GET "+filesPath)
	s.envd.add(upload, "POST "+filesPath)
	for name, handle := range map[string]handler{
		"Stat": unary(stat), "MakeDir": unary(makeDir), "Move": unary(move), "ListDir": unary(listDir), "Remove": unary(remove),
		"WatchDir": streaming(watch), "CreateWatcher": unary(createWatcher), "GetWatcherEvents": unary(pollWatcher), "RemoveWatcher": unary(removeWatcher),
	} {
		s.envd.add(handle, "POST "+filesystemPath+name)
	}
}

// needPaths keeps a path that was left out from meaning the home folder.
func needPaths(paths ...string) error {
	for _, file := range paths {
		if file == "" {
			return errdefs.Invalidf("the path is empty; name a file or a folder")
		}
	}
	return nil
}

type entryInfo struct {
	Name          string            `json:"name"`
	Type          string            `json:"type"`
	Path          string            `json:"path"`
	Size          string            `json:"size"`
	Mode          fs.FileMode       `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

// infoOf describes the entry at an absolute path. A link has the type of what it leads to, if it leads anywhere.
func infoOf(file string, e *sable.FileInfo) *entryInfo {
	info := &entryInfo{
		Name: path.Base(file), Path: file, Type: "FILE_TYPE_FILE", Size: strconv.FormatInt(e.Size, 10), Mode: e.Mode.Perm(), Permissions: e.Mode.String(),
		ModifiedTime: e.ModTime.UTC(), Owner: e.Owner, Group: e.Group, SymlinkTarget: e.Link, IsSymlink: e.Mode&fs.ModeSymlink != 0, Metadata: map[string]string{},
	}
	if info.IsSymlink && !path.IsAbs(info.SymlinkTarget) {
		info.SymlinkTarget = path.Join(path.Dir(file), info.SymlinkTarget)
	}
	mode := e.Mode
	if e.TargetMode != nil {
		mode = *e.TargetMode
	}
	for name, value := range e.Attributes {
		if name, ok := strings.CutPrefix(name, metadataPrefix); ok {
			info.Metadata[name] = value
		}
	}
	if mode.IsDir() {
		info.Type = "FILE_TYPE_DIRECTORY"
	} else if mode&fs.ModeSymlink != 0 {
		info.Type = "FILE_TYPE_SYMLINK"
	}
	return info
}

type pathRequest struct {
	Path  string
	Depth uint32
}

func stat(x *exchange, in *pathRequest) (object, error) {
	file := x.resolve(in.Path)
	e, err := x.sandbox.Stat(x.ctx(), file)
	return object{"entry": infoOf(file, &e)}, err
}

func makeDir(x *exchange, in *pathRequest) (object, error) {
	if err := x.sandbox.Mkdir(x.ctx(), x.resolve(in.Path)); err != nil {
		return nil, err
	}
	x.flushWatches()
	return stat(x, in)
}

func move(x *exchange, in *struct{ Source, Destination string }) (object, error) {
	if err := needPaths(in.Source, in.Destination); err != nil {
		return nil, err
	}
	if err := x.sandbox.Move(x.ctx(), x.resolve(in.Source), x.resolve(in.Destination)); err != nil {
		return nil, err
	}
	x.flushWatches()
	return stat(x, &pathRequest{Path: in.Destination})
}

func listDir(x *exchange, in *pathRequest) (object, error) {
	folder := x.resolve(in.Path)
	found, err := x.sandbox.Walk(x.ctx(), folder, int(min(max(in.Depth, 1), 1<<16)))
	entries := make([]*entryInfo, len(found))
	for i := range found {
		entries[i] = infoOf(path.Join(folder, found[i].Name), &found[i])
	}
	return object{"entries": entries}, err
}

func remove(x *exchange, in *pathRequest) (object, error) {
	err := needPaths(in.Path)
	if err == nil {
		err = x.sandbox.Remove(x.ctx(), x.resolve(in.Path))
		x.flushWatches()
	}
	if errors.Is(err, service.ErrNoFile) {
		return nil, nil
	}
	return nil, err
}
