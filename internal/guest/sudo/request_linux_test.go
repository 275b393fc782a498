package sudo

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable/internal/guest/accounts"
	"github.com/sable/sable/internal/protocol"
)

func requestOf(t *testing.T, line string) (*request, error) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range map[string]string{"passwd": "app:x:70:71::/srv/app:/no/shell\n", "group": "app:x:71:\nlogs:x:72:app\nweb:x:73:\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	o, err := parse(strings.Fields(line))
	if err != nil {
		return nil, err
	}
	files := accounts.Files(func(name string) (*os.File, error) { return os.Open(filepath.Join(dir, filepath.Base(name))) })
	return o.request(files, []string{"OWN=1", "HOME=/home/user"})
}

func TestOptionsEndAtTheCommand(t *testing.T) {
	for _, each := range []struct {
		line, argv, variable string
		groups               []uint32
	}{
		{"ls -u A=1", "ls -u A=1", "HOME=/root", []uint32{0}},
		{"-nuapp -- -l", "-l", "HOME=/srv/app", []uint32{71, 72}},
		{"A=1 --user=#70 B=2 -g web ./a=b", "./a=b", "B=2", []uint32{73, 72, 71}},
		{"-- A=1 -E", "-E", "A=1", []uint32{0}},
		{"-E A=1 env", "env", "OWN=1", []uint32{0}},
		{"--preserve-env OWN", "OWN", "HOME=/home/user", []uint32{0}},
		{"-p A=1 -iu app", "-sh", "SHELL=/bin/sh", []uint32{71, 72}},
	} {
		r, err := requestOf(t, each.line)
		if err != nil {
			t.Errorf("sudo %s: %v", each.line, err)
		} else if strings.Join(protocol.Strings(r.Argv), " ") != each.argv || !slices.Contains(r.Env, protocol.Text(each.variable)) || !slices.Equal(r.Groups, each.groups) {
			t.Errorf("sudo %s gave %+v", each.line, r)
		}
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for line, want := range map[string]string{
		"-e f": "-e", "--chroot=/ ls": "--chroot", "-u": "-u", "-is": "-i and -s",
		"-u absent ls": `user "absent"`, "-u #-1 ls": `user "-1"`, "-u #4294967295 ls": `user "4294967295"`, "-u app -g absent ls": `group "absent"`,
	} {
		if _, err := requestOf(t, line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("sudo %s: %v", line, err)
		}
	}
}

func TestAShellGetsEachWordAsItIs(t *testing.T) {
	words := []string{"", "a b", "*", "x\ny", `'"\`, "`id`;&|#~", "é\xff"}
	argv := shellCommand("/bin/sh", append([]string{"printf", "%s/"}, words...))
	if out, err := exec.Command(argv[0], argv[1:]...).Output(); err != nil || string(out) != strings.Join(words, "/")+"/" {
		t.Errorf("%q printed %q: %v", argv, out, err)
	}
}
