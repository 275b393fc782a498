package native_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/testing/testenv"
)

// usesPackages makes two versions of a package that has a user, an owner and a set-id file, and whose
// folder becomes a link. It serves them from a folder, from which apt still fetches as its own user.
const usesPackages = `set -e; cd /tmp; exec 3>&1 >&2
for v in 1 2; do
	mkdir -p $v/DEBIAN $v/usr/bin $v/usr/share/demo-$v
	printf 'Package: demo\nVersion: %s\nArchitecture: all\nMaintainer: none\nDescription: none\n' $v > $v/DEBIAN/control
	printf '#!/bin/sh -e\n%s\n' 'dpkg-maintscript-helper dir_to_symlink /usr/share/demo demo-2 2 -- "$@"' | tee $v/DEBIAN/preinst > $v/DEBIAN/postinst
	echo 'adduser --quiet --system --group demo; chown demo:demo /usr/bin/demo; chmod 2755 /usr/bin/demo' >> $v/DEBIAN/postinst
	printf '#!/bin/sh\ncat /usr/share/demo/version\n' > $v/usr/bin/demo
	chmod 755 $v/DEBIAN/p* $v/usr/bin/demo; echo $v > $v/usr/share/demo-$v/version
done
mv 1/usr/share/demo-1 1/usr/share/demo; ln -s demo-2 2/usr/share/demo; rm 1/DEBIAN/preinst; sed -i 2d 1/DEBIAN/postinst
mkdir repo; for v in 1 2; do dpkg-deb -Znone --root-owner-group -b $v repo/$v.deb; done
(cat 2/DEBIAN/control; echo Filename: 2.deb; echo Size: $(wc -c < repo/2.deb); echo SHA256: $(sha256sum < repo/2.deb | cut -c-64)) > repo/Packages
echo 'deb [trusted=yes] copy:/tmp/repo ./' | sudo tee /etc/apt/sources.list
sudo dpkg -i repo/1.deb; demo >&3
sudo apt-get update -o APT::Update::Error-Mode=any; sudo apt-get upgrade -y; demo >&3
readlink /usr/share/demo >&3; stat -c '%U %a' /usr/bin/demo >&3; sudo su demo -s /bin/sh -c 'id -un' >&3
sudo apt-get remove -y demo; test ! -e /usr/bin/demo`

func TestAptAndDpkgOnAnImage(t *testing.T) {
	testenv.Slow(t)
	archive := os.Getenv("SABLE_TEST_APT_ROOT")
	testenv.That(t, archive != "" && os.Geteuid() == 0, "root, and SABLE_TEST_APT_ROOT as rigs/apt-image prints it")
	for name, each := range map[string]struct {
		id    int
		owner string
	}{"as root": {0, "demo"}, "with one id": {protocol.Nobody, "root"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, err := os.MkdirTemp("", "sable-apt-") // no other user can enter the test's own
			if err == nil {
				t.Cleanup(func() { _ = os.RemoveAll(dir) })
				err = os.Chown(dir, each.id, each.id)
			}
			if err == nil {
				err = exec.Command("install", "-t", dir, testenv.CLI(), os.Getenv("SABLE_GUEST"), archive).Run()
			}
			if err != nil {
				t.Fatal(err)
			}
			sable := func(args ...string) string {
				t.Helper()
				var log strings.Builder
				cmd := exec.Command(filepath.Join(dir, "sable"), args...)
				cmd.Dir, cmd.Env, cmd.Stderr = dir, []string{"HOME=" + dir, "SABLE_HOME=" + dir + "/home", "PATH=/usr/bin:/bin"}, &log
				cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(each.id), Gid: uint32(each.id)}}
				out, err := cmd.Output()
				if err != nil {
					t.Fatalf("%v: %s%s", err, out, &log)
				}
				return string(out)
			}
			sable("image", "import", filepath.Base(archive), "apt")
			got := sable("exec", "--backend", "native", "--image", "apt", "--writable-root", "--timeout", "10m", "--", "sh", "-c", usesPackages)
			if want := "1\n2\ndemo-2\n" + each.owner + " 2755\n" + each.owner + "\n"; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}
