package e2bapi

import (
	"context"
	"errors"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/server/service"
)

const profile = `# /etc/profile may have replaced the PATH that this shell was given, so put that first again.
if [ -n "${BASH-}" ]; then
	while IFS= read -r -d '' given; do
		case $given in PATH=?*) case $PATH: in "${given#PATH=}":*) ;; *) PATH=${given#PATH=}:$PATH ;; esac ;; esac
	done </proc/$$/environ
	unset given
fi
`

// sharedProfile is read by every user's login shell, after the image's own files in that folder.
const sharedProfile = "/etc/profile.d/zz-sable-path.sh"

// keepPath adds profile to the start-up files, if the image has an /etc/profile. The SDKs run every command in a
// login shell, where Debian's would hide the image's own programs, the template's Python and what pip installs.
func (sb *sandbox) keepPath(ctx context.Context) error {
	ctx = sb.owner.acting(ctx)
	_, err := sb.Stat(ctx, "/etc/profile")
	if err == nil {
		err = sb.addProfile(ctx, sb.owner.resolve(".profile"))
	}
	if err == nil && sb.WritableRoot() {
		err = sb.addProfile(sable.WithUser(ctx, "root"), sharedProfile)
	}
	if errors.Is(err, service.ErrNoFile) || errors.Is(err, service.ErrFileDenied) { // either may be in a read-only mount
		return nil
	}
	return err
}

func (sb *sandbox) addProfile(ctx context.Context, file string) error {
	_, err := sb.Stat(ctx, file)
	if errors.Is(err, service.ErrNoFile) {
		return sb.Put(ctx, file, sable.NewEntry{Content: strings.NewReader(profile)})
	}
	return err
}
