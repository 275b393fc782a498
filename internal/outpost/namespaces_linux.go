package outpost

import (
	"os"
	"slices"
	"strconv"

	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// unseen are the top folders that the code has its own of, and /run, where the vendor's daemons listen.
var unseen = []string{"proc", "sys", "dev", "tmp", "workspace", "sable", "run"}

// inNamespaces builds the native wall, with the template as its image.
func (s *site) inNamespaces() (err error) {
	config := &jail.Config{
		Version: wire.Version, Routes: s.Routes, Cgroup: s.cgroup(), Scratch: jail.Scratch{Size: s.Disk, Inodes: s.Inodes},
	}
	if config.Image, err = template(); err != nil {
		return err
	}
	if !s.ScratchInMemory {
		config.Scratch.Source = &jail.Source{Path: wire.Text(s.dir + "/scratch")}
		if err := s.provide(s.dir+"/scratch", true); err != nil {
			return err
		}
	}
	for i, c := range s.Copies {
		source := s.dir + "/" + strconv.Itoa(i)
		if err := s.provide(source, c.Dir); err != nil {
			return err
		}
		config.Mounts = append(config.Mounts, jail.Entry{Path: c.Guest, Source: &jail.Source{Path: wire.Text(source)}, Writable: true})
	}
	s.report.Workspace, s.report.Home, s.report.Runtime = wall.Workspace, wall.Home, wall.Runtime
	return s.start("native", jail.Attributes(wall.UID, s.uid, s.gid, s.root, jail.Capabilities), config)
}

func template() (image []jail.Entry, err error) {
	top, err := os.ReadDir("/")
	for _, entry := range top {
		path := "/" + entry.Name()
		switch target, notLink := os.Readlink(path); {
		case slices.Contains(unseen, entry.Name()):
		case notLink == nil:
			image = append(image, jail.Entry{Path: wire.Text(path), Link: wire.Text(target)})
		case entry.IsDir() || entry.Type().IsRegular():
			image = append(image, jail.Entry{Path: wire.Text(path), Source: &jail.Source{Path: wire.Text(path)}})
		}
	}
	for name, content := range wall.EtcFiles(wall.UID, wall.UID) {
		image = append(image, jail.Entry{Path: wire.Text("/etc/" + name), Content: content})
	}
	return image, err
}
