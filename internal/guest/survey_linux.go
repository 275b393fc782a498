package guest

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/wire"
)

// Survey tells the host which files a runtime has mounted, before any code runs.
func Survey(survey *wire.Survey) ([]wire.FileID, error) {
	if survey.Version != wire.Version {
		return nil, wire.ErrVersion
	}
	var ids []wire.FileID
	for _, path := range survey.Paths {
		var st unix.Stat_t
		if err := unix.Stat(string(path), &st); err != nil {
			return nil, fmt.Errorf("looking at the mount %s: %w", path, err)
		}
		ids = append(ids, wire.FileID{Dev: st.Dev, Ino: st.Ino})
	}
	return ids, nil
}
