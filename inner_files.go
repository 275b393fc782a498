package sable

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wire"
)

// maxWalk bounds the weight of a walk's entries.
const maxWalk = 16 << 20

func (s inner) Write(ctx context.Context, path string, r io.Reader, attributes map[string]string) error {
	total := 0
	for name, value := range attributes {
		total += len(name) + len(value)
	}
	if total > wire.MaxAttributes {
		return fault.Invalidf("the file's metadata takes more than %s; put it in a file of its own", size(wire.MaxAttributes))
	}
	return s.write(ctx, path, r, wire.Request{Attributes: attributes})
}

func (s inner) MakeDir(ctx context.Context, path string) error {
	return s.transfer(ctx, Transfer{Op: "mkdir", Path: path}, func(io.Writer) error {
		return s.ask(ctx, &wire.Request{Op: wire.OpMkdir, Path: wire.Text(s.toGuest(path))}, nil)
	})
}

func (s inner) Move(ctx context.Context, from, to string) error {
	if err := checkPath(to); err != nil {
		return err
	}
	return s.transfer(ctx, Transfer{Op: "move", Path: from, To: absolute(to)}, func(io.Writer) error {
		return s.ask(ctx, &wire.Request{Op: wire.OpMove, Path: wire.Text(s.toGuest(from)), To: wire.Text(s.toGuest(to))}, nil)
	})
}

func (s inner) Stat(ctx context.Context, path string) (e wire.Entry, err error) {
	op, err := s.look(ctx, wire.OpStat, path, 0)
	if err != nil {
		return e, err
	}
	defer op.close()
	err = op.fail(op.Expect(wire.KindOK, &e))
	return e, err
}

func (s inner) Walk(ctx context.Context, path string, depth int) (list []wire.Entry, err error) {
	op, err := s.look(ctx, wire.OpWalk, path, depth)
	if err != nil {
		return nil, err
	}
	defer op.close()
	weight := 0
	listed, err := op.entries(func(batch []wire.Entry) error {
		for _, e := range batch {
			if weight += e.Weight(); weight <= maxWalk {
				list = append(list, e)
			}
		}
		return nil
	})
	if err == nil && (listed.Truncated || weight > maxWalk) {
		return nil, fault.Invalidf("%q holds too much to list; ask for less depth, or search it with a command such as find", path)
	}
	return list, err
}

func (s inner) Watch(ctx context.Context, path string, recursive bool) (func() ([]wire.Entry, error), error) {
	depth := 1
	if recursive {
		depth = math.MaxInt32
	}
	op, err := s.look(ctx, wire.OpWatch, path, depth)
	if err != nil {
		return nil, err
	}
	if err := op.fail(op.Expect(wire.KindStarted, nil)); err != nil {
		op.close()
		return nil, err
	}
	if _ = op.stream.SetDeadline(time.Time{}); ctx.Err() != nil {
		op.abandon()
	}
	return func() (batch []wire.Entry, err error) {
		if err = op.Expect(wire.KindEntries, &batch); err == nil && len(batch) == 0 {
			err = fmt.Errorf("%w: a batch of no entries", wire.ErrProtocol)
		}
		if err = cmp.Or(op.fail(err), ctx.Err()); err != nil {
			op.close()
			return nil, err
		}
		return batch, nil
	}, nil
}
