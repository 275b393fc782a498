package jailer

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/sable/sable/internal/fault"
)

func TestAppArmorIsNamedWithItsProfile(t *testing.T) {
	ubuntu := func(file string) ([]byte, error) {
		if strings.HasSuffix(file, "apparmor_restrict_unprivileged_userns") {
			return []byte("1\n"), nil
		}
		return nil, fs.ErrNotExist
	}
	const profile = "packaging/apparmor/sable"
	if err := explainWith(fs.ErrPermission, ubuntu, false); !errors.Is(err, fault.ErrUnavailable) || !strings.Contains(err.Error(), profile) {
		t.Errorf("for a user: %v", err)
	}
	if err := explainWith(fs.ErrPermission, ubuntu, true); strings.Contains(err.Error(), "AppArmor") {
		t.Errorf("for root, whom it does not restrict: %v", err)
	}
	if _, err := os.Stat("../../" + profile); err != nil {
		t.Error(err)
	}
}
