package hosted

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/limitview"
	"github.com/sable/sable/internal/protocol/setup"
)

// inNamespaces isolates as the native back end does, with the template as the image.
func (m *machine) inNamespaces() (err error) {
	config := &setup.Config{
		Version: protocol.Version, Routes: m.Routes, Cgroup: m.cgroup(), Scratch: setup.Scratch{Size: m.Disk, Inodes: m.Inodes},
		Size: &limitview.Size{Memory: m.Memory, CPUs: m.CPUs, Pids: m.Pids},
	}
	if config.Image, err = setup.ImageAt("/"); err != nil {
		return err
	}
	config.Image = append(config.Image, setup.EtcFiles()...)
	if !m.ScratchInMemory {
		config.Scratch.Source = &setup.Source{Path: protocol.Text(m.dir + "/scratch")}
		if err := m.provide(m.dir+"/scratch", true); err != nil {
			return err
		}
	}
	for i, c := range m.Copies {
		source := m.dir + "/" + strconv.Itoa(i)
		if err := m.provide(source, c.Dir); err != nil {
			return err
		}
		config.Mounts = append(config.Mounts, setup.Entry{Path: c.Guest, Source: &setup.Source{Path: protocol.Text(source)}, Writable: true})
		if c.Alias != "" {
			config.Mounts = append(config.Mounts, setup.Entry{Path: c.Alias, Source: &setup.Source{Path: protocol.Text(source)}, Writable: true})
		}
		if c.Guest == protocol.Workspace {
			m.report.Alias = c.Alias
		}
	}
	slices.SortStableFunc(config.Mounts, func(a, b setup.Entry) int { return cmp.Compare(a.Path, b.Path) })
	m.report.Workspace, m.report.Home, m.report.Runtime = protocol.Workspace, protocol.Home, protocol.Runtime
	return m.start("native", setup.Attributes(protocol.UID, m.uid, m.gid, m.root, setup.Capabilities), config)
}
