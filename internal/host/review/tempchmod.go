package review

import (
	"errors"
	"io/fs"
	"slices"
)

// tempChmod is a folder that has been given more permissions for a while. Mode is the one to restore.
type tempChmod struct {
	Path Name        `json:"path"`
	Mode fs.FileMode `json:"mode"`
}

// allowTempChmods lets the host's walkers write in folders that their owner has made read-only,
// as the code did. Each change of mode is saved first, for undoTempChmods.
func (s *Set) allowTempChmods(h *host) error {
	return h.each(func(_ Folder, current *walker) error {
		err := current.Back()
		current.need = 0o700
		current.note = func(own []tempChmod) error {
			var all []tempChmod
			for i, w := range h.walkers {
				if w == nil {
					continue
				}
				chmods := w.tempChmods
				if w == current {
					chmods = own
				}
				for _, l := range chmods {
					all = append(all, tempChmod{h.folders[i].Path(string(l.Path)), l.Mode})
				}
			}
			return save(s.dir, tempChmodsFile, all)
		}
		return err
	})
}

func (h *host) stopTempChmods() error {
	return h.each(func(_ Folder, w *walker) error {
		w.need, w.note = 0, nil
		return w.Back()
	})
}

// undoTempChmods restores the modes that an interrupted apply had changed.
func (s *Set) undoTempChmods(h *host) error {
	var chmods []tempChmod
	if err := load(s.dir, tempChmodsFile, &chmods); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return unreadable(s.ID(), err)
	}
	for _, l := range slices.Backward(chmods) {
		if at, err := h.find(l.Path); err == nil && at.info != nil && at.info.Mode() == l.Mode|0o700 {
			_ = at.dir.Chmod(at.name, l.Mode) // as it worked before
		}
	}
	return nil
}
