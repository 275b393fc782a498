package launcher

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/base/errdefs"
)

func TestAppArmorsRemedyIsForThisProgram(t *testing.T) {
	ubuntu := func(label string) func(string) ([]byte, error) {
		return func(file string) ([]byte, error) {
			switch filepath.Base(file) {
			case "apparmor_restrict_unprivileged_userns":
				return []byte("1\n"), nil
			case "current":
				return []byte(label + "\n"), nil
			}
			return nil, fs.ErrNotExist
		}
	}
	self, _ := os.Executable()
	err := explainWith(fs.ErrPermission, ubuntu("unconfined"), false)
	if text := err.Error(); !errors.Is(err, errdefs.ErrUnavailable) || !strings.Contains(text, "/"+filepath.Base(self)+`" flags=(unconfined) { userns, }`) {
		t.Errorf("for a user: %v", err)
	}
	if err := explainWith(fs.ErrPermission, ubuntu("unconfined"), true); strings.Contains(err.Error(), "AppArmor") {
		t.Errorf("for root, whom it does not restrict: %v", err)
	}
	if err := explainWith(fs.ErrPermission, ubuntu("sable-0123456789ab (unconfined)"), false); strings.Contains(err.Error(), "AppArmor") {
		t.Errorf("with the profile in place: %v", err)
	}
}
