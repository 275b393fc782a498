package e2bapi

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/server/service"
)

// maxCommand bounds the start command and the ready command, which are kept in the template's record.
const maxCommand = 64 << 10

// recipe is the body that starts a build. The SDKs turn a Dockerfile into one themselves.
type recipe struct {
	FromImage, FromTemplate string
	FromImageRegistry       *registryLogin
	Steps                   []step
	Force                   bool
	StartCmd, ReadyCmd      string
}

type step struct {
	Type      string
	Args      []string
	Force     bool
	FilesHash string
}

// arg is "" for one that was left out.
func (s *step) arg(i int) string {
	if i < len(s.Args) {
		return s.Args[i]
	}
	return ""
}

// check refuses what can be seen to be wrong before the build starts.
func (r *recipe) check() error {
	switch {
	case (r.FromImage == "") == (r.FromTemplate == ""):
		return errdefs.Invalidf("a build has one base; give either fromImage or fromTemplate")
	case len(r.Steps) > service.MaxSteps:
		return errdefs.Invalidf("the build has more than %d steps; join some of them", service.MaxSteps)
	case max(len(r.StartCmd), len(r.ReadyCmd)) > maxCommand:
		return errdefs.Invalidf("the start command or the ready command is longer than %d KiB; put it in a script", maxCommand>>10)
	}
	for i := range r.Steps {
		s, wanted := &r.Steps[i], ""
		s.Type = strings.ToUpper(s.Type)
		switch s.Type {
		case "RUN", "WORKDIR", "USER":
			if s.arg(0) == "" {
				wanted = "an argument"
			}
		case "ENV", "ARG":
			if len(s.Args) == 0 || len(s.Args)%2 != 0 {
				wanted = "names and values in turn"
			}
		case "COPY", "ADD":
			if _, err := strconv.ParseUint(cmp.Or(s.arg(3), "0"), 8, 12); err != nil || s.arg(0) == "" || s.arg(1) == "" || s.FilesHash == "" {
				wanted = "a source, a destination, a filesHash, and any mode in octal"
			}
		default:
			return unsupported(fmt.Sprintf("the type %.40q of step %d", s.Type, i+1), "use RUN, COPY, ENV, WORKDIR or USER")
		}
		if wanted != "" {
			return errdefs.Invalidf("step %d is not a whole %s; give it %s", i+1, s.Type, wanted)
		}
	}
	return nil
}

// size is about how many bytes the recipe holds.
func (r *recipe) size() (bytes int64) {
	for _, s := range r.Steps {
		for _, arg := range s.Args {
			bytes += int64(16 + len(arg))
		}
	}
	return bytes
}

// openUp is the last step on E2B too, which lets `user` install with pip and npm. Only folders change, so no file is copied.
const openUp = `mkdir -p /code /usr/local && chmod 777 /code && find /usr/local -type d ! -perm -0777 -exec chmod a+rwx {} + &&
{ [ ! -d /home/user ] || find /home/user ! -user user -exec chown -h user: {} +; }`

// follow takes the recipe's steps, between those that E2B puts around them.
func (r *recipe) follow(ctx context.Context, b *service.Builder) error {
	m := &maker{b}
	if b.Settings.User == "" { // the base is an image, of whose settings only the variables count
		b.Config = build.Config{Env: b.Config.Env}
		if err := m.prepare(ctx); err != nil {
			return err
		}
	}
	for i := range r.Steps {
		b.Begin(strconv.Itoa(i + 1))
		if err := m.take(ctx, &r.Steps[i]); err != nil {
			return err
		}
	}
	b.Begin(service.StepFinalize)
	if r.StartCmd != "" {
		b.Settings.Start = inShell(r.StartCmd)
	}
	if r.ReadyCmd != "" {
		b.Settings.Ready = inShell(withoutSS(r.ReadyCmd))
	} else if r.StartCmd != "" && b.Settings.Ready == nil {
		b.Settings.Ready = inShell("sleep 20")
	}
	return m.script(ctx, build.Step{Text: "open /usr/local and /code to " + protocol.User}, openUp)
}

func inShell(line string) []string { return []string{"/bin/bash", "-l", "-c", line} }

var waitForPort = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\[ -n "\$\(ss -Htuln sport = :(\d{1,5})\)" \]$`) })

// withoutSS lets the SDKs' wait for a port work in an image that has no ss, which E2B adds to every one.
func withoutSS(ready string) string {
	found := waitForPort().FindStringSubmatch(ready)
	if found == nil {
		return ready
	}
	port, _ := strconv.Atoi(found[1]) // the pattern has only digits
	return fmt.Sprintf(`grep -qsE ':%04X 0+:0000 0[A7] ' /proc/net/{tcp,udp}{,6} || %s 2>/dev/null`, port, ready)
}
