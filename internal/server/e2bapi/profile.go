package e2bapi

import (
	"context"
	"errors"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/server/service"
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
func (sb *sandbox) keepPath(ctx context.Context) error {
	const own = protocol.Home + "/.profile"
	_, err := sb.Stat(ctx, "/etc/profile")
	if err == nil {
		if _, err = sb.Stat(ctx, own); errors.Is(err, service.ErrNoFile) {
			err = sb.Put(ctx, own, sable.NewEntry{Content: strings.NewReader(profile)})
		}
	}
	if errors.Is(err, service.ErrNoFile) || errors.Is(err, service.ErrFileDenied) { // the home folder may be a read-only mount
		return nil
	}
	return err
}
