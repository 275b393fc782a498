package e2bserver

import (
	"context"
	"strings"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/wall"
)

const profile = `# /etc/profile may have replaced the PATH that this shell was given, so put that first again.
if [ -n "${BASH-}" ]; then
	while IFS= read -r -d '' given; do
		case $given in PATH=?*) PATH=${given#PATH=}:$PATH ;; esac
	done </proc/$$/environ
	unset given
fi
`

// keepPath gives the home folder a .profile if the image has an /etc/profile. The SDKs run every command in a
// login shell, where Debian's would hide the image's own programs, the template's Python and what pip installs.
func (b *sandbox) keepPath(ctx context.Context) error {
	const own = wall.Home + "/.profile"
	_, err := b.Stat(ctx, "/etc/profile")
	if err == nil {
		if _, err = b.Stat(ctx, own); hasCode(err, api.FileNotFound) {
			err = b.Write(ctx, own, strings.NewReader(profile), nil)
		}
	}
	if hasCode(err, api.FileNotFound) || hasCode(err, api.PermissionDenied) { // the home folder may be a read-only mount
		return nil
	}
	return err
}
