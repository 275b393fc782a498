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

	"github.com/sable/sable/internal/capture"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/guestbin"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/outpost"
	"github.com/sable/sable/internal/tether"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// startPatience bounds a start, in which the vendor may have to fetch the image.
const startPatience = 5 * time.Minute

// instance is one sandbox.
type instance struct {
	machine Machine
	order   Order
	times   Times
	line    *tether.Line
	info    wall.Info
	chatter *capture.Buffer

	life context.Context // ends with Destroy
	end  context.CancelFunc
	work sync.WaitGroup

	mu   sync.Mutex
	lost error // why the stream was given up
}

func (b *Backend) Start(ctx context.Context, plan *wall.Plan) (wall.Instance, error) {
	if b.unfit != nil {
		return nil, b.unfit
	}
	program, err := guestProgram()
	if err != nil {
		return nil, err
	}
	in := &instance{
		order: Order{Name: "sable-" + plan.ID, Image: plan.Image, Lifetime: b.Lifetime}, times: b.Times, line: tether.Host(), chatter: capture.New(4 << 10),
	}
	bounded, cancel := context.WithTimeoutCause(ctx, startPatience,
		fault.Unavailablef("the remote sandbox did not start within %s; see the vendor's status page, and try again", startPatience))
	defer cancel()
	if in.machine, err = b.create(bounded, &in.order); err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	in.life, in.end = context.WithCancel(context.Background())
	in.work.Go(in.renew)
	stop := context.AfterFunc(bounded, func() {
		in.end()
		in.line.Close()
	})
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

func (in *instance) start(plan *wall.Plan, program []byte) error {
	path := "/tmp/." + in.order.Name + "-guest"
	if err := in.machine.Ready(in.life); err != nil {
		return err
	}
	if err := in.machine.Upload(in.life, path, program); err != nil {
		return err
	}
	channel, err := in.machine.Start(in.life, fmt.Sprintf("chmod 755 %s && exec %[1]s %s", path, outpost.Mode))
	if err != nil {
		return err
	}
	in.work.Go(func() { in.carry(channel) })

	conn := wire.NewConn(in.line, wire.MaxGuestFrame)
	var report outpost.Report
	if err = conn.SendJSON(wire.KindRequest, request(plan)); err == nil {
		err = conn.Expect(wire.KindOK, &report)
	}
	if _, refused := errors.AsType[*wire.Failure](err); err != nil && !refused {
		return fault.Unavailablef("the guest did not start in the remote sandbox (%s); it needs sh, chmod, a /tmp from which programs run, and a sable-guest for that processor",
			cmp.Or(inert.LastLine(in.Postmortem().Log, 300), err.Error()))
	}
	in.info = describe(plan, &report)
	return err
}

// request leaves out the host's paths.
func request(plan *wall.Plan) *outpost.Request {
	r := &outpost.Request{
		Version: wire.Version, ID: plan.ID, Memory: plan.Memory, Disk: plan.Disk, Inodes: plan.Inodes(), ScratchInMemory: plan.ScratchInMemory(),
		CPUs: plan.CPUs, Pids: plan.Pids, Routes: plan.Routes,
	}
	for _, m := range plan.Mounts {
		r.Copies = append(r.Copies, outpost.Copy{Guest: wire.Text(m.Guest), Dir: m.Dir})
	}
	return r
}

// renew goes on after a failure: the next may be in time, and if none is, the stream ends.
func (in *instance) renew() {
	for Sleep(in.life, in.times.Renewal) == nil {
		ctx, cancel := context.WithTimeout(in.life, in.order.Lifetime/3)
		_ = in.machine.Renew(ctx)
		cancel()
	}
}

// carry keeps the stream up, over one channel after another.
func (in *instance) carry(channel io.ReadWriteCloser) {
	var err error
	for down, wait := time.Now(), time.Duration(0); ; {
		if channel != nil {
			heard := in.line.Heard()
			if err = in.line.Carry(channel, in.chatter); in.line.Heard() != heard {
				down, wait = time.Now(), 0
			}
		}
		tooLong := wait > 0 && time.Since(down) > in.times.Outage
		if err == nil || errors.Is(err, ErrEnded) || errors.Is(err, tether.ErrBroken) || tooLong || Sleep(in.life, wait) != nil {
			break
		}
		wait = min(2*wait+firstBackOff, 4*time.Second)
		channel, err = in.machine.Attach(in.life)
	}
	in.mu.Lock()
	in.lost = err
	in.mu.Unlock()
	in.line.Fail(cmp.Or(err, io.EOF))
}

func (in *instance) Stream() io.ReadWriteCloser { return in.line }
func (in *instance) Info() wall.Info            { return in.info }

func (in *instance) Postmortem() wall.Postmortem {
	var last outpost.Farewell
	if json.Unmarshal(in.line.Farewell(), &last) == nil {
		return wall.Postmortem{OOM: last.OOM, Log: last.Log}
	}
	if chatter, _, _ := in.chatter.Bytes(); in.line.Heard() == 0 && len(chatter) > 0 {
		return wall.Postmortem{Log: strings.TrimSpace(string(chatter))}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.lost != nil {
		return wall.Postmortem{Log: in.lost.Error()}
	}
	return wall.Postmortem{}
}

func (in *instance) Destroy() error {
	in.end()
	in.line.Close()
	in.work.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), tidyPatience)
	defer cancel()
	if err := in.machine.Delete(ctx); err != nil && !errors.Is(err, ErrEnded) {
		return fmt.Errorf("%w. The remote sandbox %s ends by itself within %s", err, in.order.Name, in.order.Lifetime)
	}
	return nil
}
