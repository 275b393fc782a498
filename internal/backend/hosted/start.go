package hosted

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/guestbin"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/base/retry"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/resumable"
	"github.com/sable/sable/internal/protocol/setup/hostedmsg"
)

// startTimeout bounds a start, in which the vendor may have to fetch the image.
const startTimeout = 5 * time.Minute

// instance is one sandbox.
type instance struct {
	machine     Machine
	params      CreateParams
	times       Times
	stream      *resumable.Line
	info        backend.Info
	shellOutput *headtail.Buffer

	life context.Context // ends with Destroy
	end  context.CancelFunc
	work sync.WaitGroup

	mu   sync.Mutex
	lost error // why the stream was given up
}

func (b *Backend) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	if b.settingsErr != nil {
		return nil, b.settingsErr
	}
	program, err := guestProgram()
	if err != nil {
		return nil, err
	}
	in := &instance{
		params: CreateParams{Name: "sable-" + plan.ID, Image: plan.Image, Lifetime: b.Lifetime}, times: b.Times, stream: resumable.Host(), shellOutput: headtail.New(4 << 10),
	}
	bounded, cancel := context.WithTimeoutCause(ctx, startTimeout,
		errdefs.Unavailablef("the remote sandbox did not start within %s; see the vendor's status page, and try again", startTimeout))
	defer cancel()
	if in.machine, err = b.create(bounded, &in.params); err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	in.life, in.end = context.WithCancel(context.Background())
	in.work.Go(in.renew)
	stop := context.AfterFunc(bounded, in.end)
	err = in.start(plan, program)
	if !stop() {
		err = cmp.Or(ctx.Err(), context.Cause(bounded))
	}
	if err != nil {
		return nil, errors.Join(err, in.Destroy())
	}
	return in, nil
}

// guestProgram is for amd64, which is what the vendors have. A service of one's own may have this machine's processor.
func guestProgram() ([]byte, error) {
	content, err := guestbin.Content("amd64")
	if err != nil {
		if own, ownErr := guestbin.Content(runtime.GOARCH); ownErr == nil {
			return own, nil
		}
	}
	return content, err
}

func (in *instance) start(plan *backend.Plan, program []byte) error {
	path := "/tmp/." + in.params.Name + "-guest"
	if err := in.machine.Ready(in.life); err != nil {
		return err
	}
	if err := in.machine.Upload(in.life, path, program); err != nil {
		return err
	}
	channel, err := in.machine.Start(in.life, fmt.Sprintf("chmod 755 %s && exec %[1]s %s", path, hostedmsg.Mode))
	if err != nil {
		return err
	}
	in.work.Go(func() { in.carry(channel) })

	var report hostedmsg.Report
	err = backend.Ask(in.life, in.stream, request(plan), &report)
	if _, refused := errors.AsType[*protocol.Failure](err); err != nil && !refused {
		return errdefs.Unavailablef("the guest did not start in the remote sandbox (%s); it needs sh, chmod, a /tmp from which programs run, and a sable-guest for that processor",
			cmp.Or(termsafe.LastLine(in.Postmortem().Log, 300), err.Error()))
	}
	in.info = describe(plan, &report)
	return err
}

// request has only those of the host's paths that the code is to see.
func request(plan *backend.Plan) *hostedmsg.Request {
	r := &hostedmsg.Request{
		Version: protocol.Version, ID: plan.ID, Memory: plan.Memory, Disk: plan.Disk, Inodes: plan.Inodes(), ScratchInMemory: plan.ScratchInMemory(),
		CPUs: plan.CPUs, Pids: plan.Pids, Routes: plan.Routes,
	}
	for _, m := range plan.Mounts {
		c := hostedmsg.Copy{Guest: protocol.Text(m.Guest), Dir: m.Dir}
		if places := plan.Places(m.Guest); len(places) > 1 {
			c.Alias = protocol.Text(places[1])
		}
		r.Copies = append(r.Copies, c)
	}
	return r
}

// renew goes on after a failure: the next may be in time, and if none is, the stream ends.
func (in *instance) renew() {
	for retry.Sleep(in.life, in.times.Renewal) == nil {
		ctx, cancel := context.WithTimeout(in.life, in.params.Lifetime/3)
		_ = in.machine.Renew(ctx)
		cancel()
	}
}

// carry keeps the stream up, over one channel after another.
func (in *instance) carry(channel io.ReadWriteCloser) {
	var err error
	pauses := retry.Policy{First: firstBackOff, Longest: 4 * time.Second}.Pauses()
	for down, wait := time.Now(), time.Duration(0); ; {
		if channel != nil {
			heard := in.stream.Heard()
			err = in.stream.Carry(channel, in.shellOutput)
			if in.stream.Heard() != heard {
				down, wait = time.Now(), 0
				pauses.Reset()
			}
		}
		tooLong := wait > 0 && time.Since(down) > in.times.Outage
		if err == nil || errors.Is(err, ErrEnded) || errors.Is(err, resumable.ErrBroken) || tooLong || retry.Sleep(in.life, wait) != nil {
			break
		}
		wait = pauses.NextBackOff()
		channel, err = in.machine.Attach(in.life)
	}
	in.mu.Lock()
	in.lost = err
	in.mu.Unlock()
	in.stream.Fail(cmp.Or(err, io.EOF))
}

func (in *instance) Stream() io.ReadWriteCloser { return in.stream }
func (in *instance) Info() backend.Info         { return in.info }

func (in *instance) Postmortem() backend.Postmortem {
	var last hostedmsg.Postmortem
	if json.Unmarshal(in.stream.Trailer(), &last) == nil {
		return backend.Postmortem{OOM: last.OOM, Log: last.Log}
	}
	if shellOutput, _, _ := in.shellOutput.Bytes(); in.stream.Heard() == 0 && len(shellOutput) > 0 {
		return backend.Postmortem{Log: strings.TrimSpace(string(shellOutput))}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.lost != nil {
		return backend.Postmortem{Log: in.lost.Error()}
	}
	return backend.Postmortem{}
}

func (in *instance) Destroy() error {
	in.end()
	in.stream.Close()
	in.work.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	if err := in.machine.Delete(ctx); err != nil && !errors.Is(err, ErrEnded) {
		return fmt.Errorf("%w. The remote sandbox %s ends by itself within %s", err, in.params.Name, in.params.Lifetime)
	}
	return nil
}
