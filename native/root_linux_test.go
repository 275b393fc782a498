package native_test

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher/hostuser"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

// These tests pass for real root, for a user with subordinate ids (see rigs/subids), and for one without.

func asRoot(spec sable.Spec) sable.Spec {
	spec.WritableRoot, spec.User = true, "root"
	return spec
}

func hasUsers(box *sable.Sandbox) bool {
	return !slices.ContainsFunc(box.Isolation().Weakened, func(w sable.Weakness) bool { return w.Guard == "users" })
}

func expect(t *testing.T, box *sable.Sandbox, line, want string) {
	t.Helper()
	if got := shell(t, box, line); got != want {
		t.Errorf("%s: got %q, want %q", line, got, want)
	}
}

func TestRootInstallsOnTheHostImage(t *testing.T) {
	box := open(t, asRoot(sable.Spec{}))
	expect(t, box, `for d in / /etc /opt /var/lib /usr/bin /usr/local/bin /usr/local/share; do mkdir $d/sable-test && echo x > $d/sable-test/a || echo $d; done
		rm /usr/bin/cksum; rm -r /etc/pam.d/su-l; test -e /usr/bin/cksum || echo gone`, "gone\n")
	for _, name := range []string{"/usr/bin/sable-test", "/etc/sable-test"} {
		if _, err := os.Lstat(name); err == nil {
			t.Errorf("the host has %s", name)
		}
	}
	if hasUsers(box) {
		testenv.Program(t, "/usr/sbin/adduser")
		expect(t, box, `adduser -q --disabled-password --gecos '' app && su app -c 'id -un; touch ~/a' && su -c 'id -u'`, "app\n0\n")
	}
	if hostuser.RealRoot() {
		expect(t, box, `echo '# more' >> /usr/bin/zcat && touch /usr/share/doc/bash/new && tail -n 1 /usr/bin/zcat`, "# more\n")
	}
}

func TestRootReadsOnlyWhatIsPublicInTheHostImage(t *testing.T) {
	if !hostuser.RealRoot() {
		t.Skip("only root can make another user's files")
	}
	if !testenv.Unshared(t, 0) {
		return
	}
	local := t.TempDir()
	must(t, errors.Join(os.Chmod(local, 0o755), os.Mkdir(local+"/closed", 0o700), os.Mkdir(local+"/etc", 0o755)))
	for name, mode := range map[string]fs.FileMode{"open": 0o644, "own": 0o600, "group": 0o640, "closed/canary": 0o644, "etc/npmrc": 0o644} {
		must(t, errors.Join(os.WriteFile(local+"/"+name, []byte("_authToken=canary\n"), mode), os.Chmod(local+"/"+name, mode)))
	}
	// That mount keeps /usr from having a layer, and /usr/local must have one even so.
	must(t, syscall.Mount(local, "/usr/local", "", syscall.MS_BIND, ""))
	must(t, syscall.Mount("none", "/run", "tmpfs", 0, "mode=755")) // or the machine's own host image would be made anew
	expect(t, open(t, asRoot(sable.Spec{})), `cd /usr/local; touch new; echo more >> open
		{ chmod 777 own group closed; chown 5 own; ln own linked; mv group moved; grep -rl canary .; ls closed; } 2>/dev/null; true`, "./open\n")
}

func TestRootsMountsKeepTheUsualFolders(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/f", []byte("seen\n"), 0o644))
	var mounts []sable.Mount
	for _, at := range []string{"/tmp/a/b", "/home/user/.cache/c", "/workspace/d/e", "/usr/share/doc/bash/f"} {
		mounts = append(mounts, sable.Mount{Host: dir, Guest: at})
	}
	expect(t, open(t, sable.Spec{WritableRoot: true, Mounts: mounts}), "touch /tmp/x ~/x ~/.cache/x x d/x && cat /usr/share/doc/bash/f/f", "seen\n")
}

func TestHostFoldersBelongToARootsDefaultUser(t *testing.T) {
	backends, _ := backend.Candidates(native.New())
	for name, b := range map[string]sable.Backend{"served": native.New(), "copied": backend.Only(gateless{backends[0]})} {
		t.Run(name, func(t *testing.T) {
			dir, data := t.TempDir(), t.TempDir()
			must(t, errors.Join(os.WriteFile(dir+"/old", nil, 0o600), os.WriteFile(data+"/private", []byte("seen\n"), 0o600)))
			spec := sable.Spec{WritableRoot: true, User: "1234:1235", Workspace: dir, Limits: sable.Limits{Timeout: 5 * time.Minute}}
			spec.Mounts = []sable.Mount{{Host: data, Guest: "/data"}}
			if name == "served" && backend.CanGate() {
				spec.Mounts = append(spec.Mounts, sable.Mount{Host: data + "/private", Guest: "/file"})
			}
			box, err := sable.Open(t.Context(), b, spec)
			must(t, err)
			defer box.Close()
			expect(t, box, "echo a > old && mkdir new && cat /data/private && { ! test -e /file || cat /file >/dev/null; }", "seen\n")
			if hasUsers(box) {
				expect(t, box, "stat -c %u:%g . old new /data/private | uniq", "1234:1235\n")
				r, err := box.Run(t.Context(), sable.Code{
					Source: "install -o 77 -g 78 -m 4755 /bin/true new/roots && mkfifo new/pipe", Language: sable.Bash, Options: sable.Options{User: "root"},
				})
				if err != nil || r.ExitCode != 0 {
					t.Fatalf("as root: %+v, %v", r, err)
				}
			}
			must(t, box.Close())
			must(t, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
				var st syscall.Stat_t
				if err = errors.Join(err, syscall.Lstat(name, &st)); int(st.Uid) != os.Geteuid() || st.Mode&syscall.S_ISUID != 0 {
					t.Errorf("the host's %s has the owner %d and the mode %o", name, st.Uid, st.Mode)
				}
				return err
			}))
			if content, _ := os.ReadFile(dir + "/old"); string(content) != "a\n" {
				t.Errorf("the host has %q", content)
			}
		})
	}
}

// binding is a back end that claims to bind what it copies.
type binding struct{ gateless }

type bound struct{ backend.Instance }

func (b binding) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	in, err := b.gateless.Start(ctx, plan)
	return bound{in}, err
}

func (b bound) Info() backend.Info {
	info := b.Instance.Info()
	info.Copies = nil
	return info
}

// No back end binds a writable folder in a writable root. One that did must still leave no privilege on the host.
func TestRootGivesNoPrivilegeToAFileWhereAFolderIsBound(t *testing.T) {
	backends, _ := backend.Candidates(native.New())
	const line = `for as in "" sudo; do caps=$($as sed -n 's/CapEff:.//p' /proc/self/status); echo $((0x$caps >> 31 & 1))$((0x$caps >> 4 & 1)); done
		touch /f; for bit in u g; do chmod $bit+s /f 2>/dev/null && echo $bit; done; true`
	for want, b := range map[string]backend.Backend{"11\n11\nu\ng\n": gateless{backends[0]}, "00\n00\n": binding{gateless{backends[0]}}} {
		spec := asRoot(sable.Spec{Mounts: []sable.Mount{{Host: t.TempDir(), Guest: "/data", Writable: true}}, Limits: sable.Limits{Timeout: 5 * time.Minute}})
		r, err := sable.Run(t.Context(), backend.Only(b), spec, sable.Code{Source: line, Language: sable.Bash})
		if err != nil || r.Stdout != want {
			t.Errorf("SETFCAP, FSETID and set-id bits: got %+v and %v, want %q", r, err, want)
		}
	}
}

// The owner could change those modes on the host, but not through a read-only mount.
func TestRootKeepsToTheModesOfAReadOnlyFolder(t *testing.T) {
	if !backend.CanGate() {
		t.Skip("without a gate, the folder is copied")
	}
	dir := t.TempDir()
	must(t, errors.Join(os.Mkdir(dir+"/shut", 0o700), os.WriteFile(dir+"/shut/canary", []byte("canary"), 0o644), os.Chmod(dir+"/shut", 0)))
	defer func() { must(t, os.Chmod(dir+"/shut", 0o700)) }()
	must(t, errors.Join(os.WriteFile(dir+"/open", []byte("canary"), 0o600), os.WriteFile(dir+"/closed", []byte("canary"), 0)))
	box := open(t, asRoot(sable.Spec{Mounts: []sable.Mount{{Host: dir, Guest: "/data"}}}))
	expect(t, box, "cd /data; { grep -l canary open closed shut/canary; ls shut; } 2>/dev/null; true", "open\n")
}

func TestHugeAccountFilesTakeLittleOfTheGuestsMemory(t *testing.T) {
	testenv.Slow(t)
	box := open(t, asRoot(sable.Spec{}))
	shell(t, box, "yes ::: | head -c 4000000 >> /etc/passwd")
	info, err := box.Stat(t.Context(), "/etc/passwd")
	must(t, err)
	if info.Owner != "root" {
		t.Errorf("got %+v", info)
	}
	expect(t, box, `read -r _ peak _ < <(grep VmHWM /proc/1/status) && echo $((peak > 80000 ? peak : 0))`, "0\n")
}

// onDisk is too much scratch space to keep in memory.
var onDisk = sable.Limits{Memory: 64 << 20, Disk: 33 << 20}

const leavesAMess = `mkdir -p /a/b/c && touch /a/b/c/d && { chown -R 77:78 /a; chmod 0 /a/b/c /a/b /a; }; `

func leftInScratch(t *testing.T, home string) []string {
	left, err := filepath.Glob(home + "/scratch/*")
	must(t, err)
	return left
}

func TestAWritableRootOnDisk(t *testing.T) {
	testenv.Slow(t)
	home := t.TempDir()
	t.Setenv("SABLE_HOME", home)
	for name, line := range map[string]string{
		"files":    `for d in /opt /etc /usr/local /dev/shm; do head -c 10M /dev/zero > $d/f || exit; done; sleep 200`,
		"unlinked": `exec 3> /opt/f; rm /opt/f; head -c 40M /dev/zero >&3 || exit; sleep 200`,
	} {
		box := open(t, asRoot(sable.Spec{Limits: onDisk}))
		r, err := box.Run(t.Context(), sable.Code{Source: leavesAMess + "head -c 20M /dev/zero > /fits && sleep 1.1 && rm /fits", Language: sable.Bash})
		if err != nil || r.ExitCode != 0 || len(r.LimitsHit) > 0 {
			t.Fatalf("within the limit: %+v, %v", r, err)
		}
		r, err = box.Run(t.Context(), sable.Code{Source: line, Language: sable.Bash})
		// A file system that is full may have its room back by the time that the call has ended.
		if err != nil || !slices.Contains(r.LimitsHit, sable.LimitDisk) && !strings.Contains(r.Stderr, "No space left") {
			t.Errorf("%s: %+v, %v", name, r, err)
		}
		must(t, box.Close())
		if left := leftInScratch(t, home); len(left) > 0 {
			t.Errorf("%s: %v is left", name, left)
		}
	}
}

func TestAKilledOwnersWritableRootIsRemoved(t *testing.T) {
	if hostuser.RealRoot() {
		t.Skip("root's scratch space is a file with no name")
	}
	home := t.TempDir()
	t.Setenv("SABLE_HOME", home)
	owner := exec.Command(testenv.CLI(), "exec", "-u", "root", "--memory=64m", "--disk=33m", "--timeout=5m", "--", "sh", "-c", leavesAMess+"echo made; sleep 200")
	out, err := owner.StdoutPipe()
	must(t, err)
	must(t, owner.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	made := leftInScratch(t, home)
	must(t, owner.Process.Kill())
	if owner.Wait() == nil || line != "made\n" || len(made) != 1 {
		t.Fatalf("the owner printed %q, and made %v", line, made)
	}
	// If it was killed before it had a janitor, the next start sweeps.
	for deadline := time.Now().Add(2 * time.Minute); len(leftInScratch(t, home)) > 0; {
		if out, err := exec.Command(testenv.CLI(), "exec", "true").CombinedOutput(); err != nil || time.Now().After(deadline) {
			t.Fatalf("%v is left: %s, %v", made, out, err)
		}
	}
}

// writeOwnedImage makes a root with no programs, in which the user 70 keeps a folder to itself. Its workspace is a link.
func writeOwnedImage(t *testing.T, file string) {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	for _, h := range []*tar.Header{
		{Name: "etc/", Mode: 0o755},
		{Name: "srv/", Mode: 0o755},
		{Name: "workspace", Typeflag: tar.TypeSymlink, Linkname: "srv"},
		{Name: "srv/db/", Mode: 0o700, Uid: 70, Gid: 71},
		{Name: "srv/db/\xff", Mode: 0o600, Uid: 70, Gid: 71},
		{Name: "srv/db/data", Mode: 0o600, Uid: 70, Gid: 71},
	} {
		must(t, archive.WriteHeader(h))
	}
	must(t, errors.Join(archive.Close(), os.WriteFile(file, content.Bytes(), 0o644)))
}

func TestAWritableRootHasTheImagesOwnersUntilItIsRemoved(t *testing.T) {
	home, file := t.TempDir(), t.TempDir()+"/root.tar"
	t.Setenv("SABLE_HOME", home)
	writeOwnedImage(t, file)
	image := func(args ...string) {
		if out, err := exec.Command(testenv.CLI(), append([]string{"image"}, args...)...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v: %s", args, err, out)
		}
	}
	image("import", file, "owned")
	box := open(t, asRoot(sable.Spec{Image: "owned"}))
	_, err := box.ReadFile(sable.WithUser(t.Context(), "70"), "/srv/db/data")
	must(t, err)
	if _, err := box.ReadFile(sable.WithUser(t.Context(), "user"), "/srv/db/data"); hasUsers(box) && !errors.Is(err, fs.ErrPermission) {
		t.Errorf("reading another user's file gave %v", err)
	}
	must(t, box.Close())
	image("rm", "owned")
	for _, kind := range []string{"lowers", "tmp"} {
		if left, err := os.ReadDir(home + "/images/" + kind); err != nil || len(left) > 0 {
			t.Errorf("%s has %v: %v", kind, left, err)
		}
	}
}

func TestSubordinateIDsAreUsedOrTheirLackIsSaid(t *testing.T) {
	testenv.Slow(t)
	if !hostuser.RealRoot() {
		t.Skip("only root can grant them")
	}
	program := testenv.Program(t, "newuidmap")
	if !testenv.Unshared(t, 0) {
		return
	}
	const nobody = 65534
	dir, err := os.MkdirTemp("", "sable-subids-")
	must(t, err)
	defer os.RemoveAll(dir)
	must(t, exec.Command("install", "-D", "-m", "755", "-t", dir+"/bin", testenv.CLI(), os.Getenv("SABLE_GUEST")).Run())
	must(t, errors.Join(os.Chmod(dir, 0o755), os.Mkdir(dir+"/work", 0o755), os.Chown(dir, nobody, nobody), os.Chown(dir+"/work", nobody, nobody)))
	must(t, errors.Join(os.WriteFile(dir+"/ids", nil, 0o644), os.Chmod(dir+"/ids", 0o644)))
	must(t, errors.Join(syscall.Mknod(dir+"/fuse", syscall.S_IFCHR, 10<<8|229), os.Chmod(dir+"/fuse", 0o666)))
	for over, source := range map[string]string{"/etc/subuid": "/ids", "/etc/subgid": "/ids", "/dev/fuse": "/fuse"} {
		must(t, syscall.Mount(dir+source, over, "", syscall.MS_BIND, ""))
	}
	const enough = "nobody:1000000000:65536\n"
	for _, c := range []struct{ name, ids, program, want string }{
		{"one range", enough, "", `"stdout":"65536\n`},
		{"two ranges", "root:100000:65536\n65534:1000000000:100\nnobody:1000000000:100\n# note\nnobody:1000100000:70000\n", "", `"stdout":"65536\n`},
		{"too few", "nobody:1000000000:65535\n", "", "usermod --add-subuids"},
		{"no program", enough, "/dev/null", "install the package uidmap"},
		{"a failing program", enough, "/bin/false", "newuidmap failed"},
	} {
		must(t, os.WriteFile(dir+"/ids", []byte(c.ids), 0))
		if c.program != "" {
			must(t, syscall.Mount(c.program, program, "", syscall.MS_BIND, ""))
		}
		cmd := exec.Command(dir+"/bin/sable", "exec", "--json", "--backend=native", "--timeout=5m", "-u", "root", "--workspace", dir+"/work", "--",
			"bash", "-c", `echo x >> made && n=0 && while read -r _ _ count; do ((n += count)); done < /proc/self/uid_map && echo $n`)
		cmd.Env, cmd.Dir = []string{"SABLE_HOME=" + dir + "/home"}, dir
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		out, err := cmd.CombinedOutput()
		flat := strings.ReplaceAll(string(out), `": "`, `":"`)
		if hasMany := strings.Contains(c.want, "65536"); err != nil || !strings.Contains(flat, c.want) || strings.Contains(flat, `"guard":"users"`) == hasMany {
			t.Errorf("%s: %v: %s", c.name, err, out)
		}
	}
}
