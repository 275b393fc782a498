package disk

import (
	"os"
	"path"

	"github.com/sable/sable/internal/backend/vm/ext4"
	"github.com/sable/sable/internal/host/image"
)

// image describes a stored image's root with the modes that the store gives it, which close what the code may not read.
func (s *scanner) image(held *image.Ref) (*ext4.Node, error) {
	files, err := held.Files(s.ctx)
	if err != nil {
		return nil, err
	}
	folders, byContent := map[string]*ext4.Node{}, map[string]*ext4.Node{}
	for _, f := range files {
		n := &ext4.Node{Mode: f.Mode, ModTime: f.ModTime}
		switch {
		case f.Mode.IsDir():
			folders[f.Path] = n
		case !f.Mode.IsRegular():
			n.Target = f.Target
		case byContent[f.Target] != nil:
			n = byContent[f.Target]
		case f.Target != "":
			n.Size, n.Open = f.Size, func() (*os.File, error) { return os.Open(f.Target) }
			byContent[f.Target], s.bytes = n, s.bytes+n.Size
		}
		if f.Path != "/" {
			parent := folders[path.Dir(f.Path)]
			parent.Children = append(parent.Children, ext4.Child{Name: path.Base(f.Path), Node: n})
		}
	}
	return folders["/"], nil
}
