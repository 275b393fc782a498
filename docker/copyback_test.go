//go:build linux

package docker

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable/internal/testing/testenv"
)

// copyRig runs the real command on a folder that is copied.
type copyRig struct {
	*testing.T
	dir string
	env []string
}

func newCopyRig(t *testing.T) *copyRig {
	image := testImage(t)
	testenv.That(t, os.Geteuid() == 0, "root, who can mount a small disk")
	t.Parallel()
	r := &copyRig{T: t, dir: t.TempDir()}
	r.env = append(os.Environ(), "SABLE_HOME="+t.TempDir(), "PATH="+filepath.Dir(testenv.CLI())+":"+os.Getenv("PATH"),
		"EXEC=sable exec --backend docker --image "+image+" --timeout 5m --workspace")
	return r
}

func (r *copyRig) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = r.dir, r.env
	return cmd
}

func (r *copyRig) sh(line string) string {
	r.Helper()
	out, err := r.command("bash", "-ec", line).CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v: %s", line, err, out)
	}
	return string(out)
}

func TestAnInterruptedCopyBackLosesNothing(t *testing.T) {
	testenv.Slow(t)
	for name, test := range map[string]struct {
		stay    string // keeps the code running
		signals []syscall.Signal
	}{
		"killed":                   {"true", []syscall.Signal{syscall.SIGKILL}},
		"two signals":              {"true", []syscall.Signal{syscall.SIGINT, syscall.SIGTERM}}, // two of one kind could arrive as one
		"two signals while it ran": {"sleep 300", []syscall.Signal{syscall.SIGINT, syscall.SIGTERM}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newCopyRig(t)
			r.sh("mkdir d; for i in $(seq 1500); do echo $i > d/$i; done")
			cmd := r.command("bash", "-c", `exec $EXEC . -- sh -c "mv d e; echo new > new; echo moved; `+test.stay+`"`)
			out, err := cmd.StdoutPipe()
			must(t, err)
			must(t, cmd.Start())
			if line, err := bufio.NewReader(out).ReadString('\n'); line != "moved\n" {
				t.Fatalf("got %q, %v", line, err)
			}
			for deadline := time.Now().Add(5 * time.Minute); test.stay == "true" && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
				_, created := os.Lstat(r.dir + "/e")
				if _, deleted := os.Lstat(r.dir + "/d/1"); created == nil || deleted != nil {
					break
				}
			}
			for _, signal := range test.signals {
				_ = cmd.Process.Signal(signal) // it may have finished
			}
			t.Log(cmd.Wait())
			if got := r.sh("cat d/[0-9]* e/[0-9]* 2>/dev/null | sort -u | wc -l"); got != "1500\n" {
				t.Errorf("the host has %s files", strings.TrimSpace(got))
			}
			r.sh("for id in $(sable changes ls -q); do sable changes apply $id; done")
			if got := r.sh("ls -A; ls -A e | wc -l; cat e/* | sort -u | wc -l; sable changes ls -q"); got != "e\nnew\n1500\n1500\n" {
				t.Errorf("after the apply: %s", got)
			}
		})
	}
}

func TestACopyBackNeedsNoRoomForASecondCopy(t *testing.T) {
	testenv.Slow(t)
	const script = `
		mkdir disk; mount -t tmpfs -o size=20M tmpfs disk; mkdir disk/work; cd disk/work
		SABLE_HOME=../home $EXEC . -- sh -c 'head -c 12M /dev/zero > large'
		$EXEC . -- sh -c 'mkdir to; mv large to'
		find . -type f -printf '%p %s %n\n'`
	if out, err := newCopyRig(t).command("unshare", "-m", "bash", "-ec", script).CombinedOutput(); string(out) != "./to/large 12582912 1\n" {
		t.Errorf("got %v and\n%s", err, out)
	}
}

func TestACopyBackOntoAFullDisk(t *testing.T) {
	testenv.Slow(t)
	// The script has a mount namespace of its own, in which $1 is the size of the disk and $2 is SABLE_HOME.
	const script = `
		mkdir disk; mount -t tmpfs -o size=$1 tmpfs disk; mkdir -p disk/work/raw; export SABLE_HOME=$(realpath "$2"); cd disk/work
		head -c 1M /dev/urandom > data.csv; sum=$(sha256sum < data.csv)
		$EXEC . -- sh -c 'mv data.csv raw/; head -c 12M /dev/urandom > large' || echo "exit $?"
		for f in data.csv raw/data.csv; do [ ! -e $f ] || [ "$(sha256sum < $f)" != "$sum" ] || echo "data.csv is on the host"; done
		mount -o remount,size=64M ..
		id=$(sable changes ls -q); sable audit show $id | grep -q "sable changes apply $id" && echo "it is in the log"
		sable changes apply $id || true; find . -type f -printf '%p %s\n'`
	for name, test := range map[string]struct{ size, home, want string }{
		"SABLE_HOME is elsewhere":     {"4M", "home", "./large 12582912\n"},
		"it has no room for the file": {"8M", "disk/home", "its content was not copied out of the sandbox"},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := newCopyRig(t).command("unshare", "-m", "bash", "-ec", script, "-", test.size, test.home).CombinedOutput()
			for _, want := range []string{
				"no space left on device", "`sable changes apply ", "exit 125\ndata.csv is on the host\n", "it is in the log\n", fmt.Sprintln("./raw/data.csv", 1<<20), test.want,
			} {
				if err != nil || !strings.Contains(string(out), want) {
					t.Fatalf("want %q; got %v and\n%s", want, err, out)
				}
			}
		})
	}
}
